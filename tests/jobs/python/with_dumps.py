"""A DDP job with other collectives, a subgroup and messages, which saves Flight Recorder dumps."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def main():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64).to(device))
    for _ in range(2):
        model(torch.randn(8, 64, device=device)).sum().backward()

    part = torch.ones(512, dtype=torch.bfloat16, device=device)
    whole = part.repeat(size)
    pair = dist.new_group([0, 1])
    if rank < 2:
        dist.all_reduce(part, group=pair)
    dist.all_gather_into_tensor(whole, part)
    dist.reduce_scatter_tensor(part, whole)
    dist.all_to_all_single(torch.empty_like(whole), whole)
    ring = [
        dist.P2POp(dist.isend, part, (rank + 1) % size),
        dist.P2POp(dist.irecv, torch.empty_like(part), (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    dist.all_reduce(part)
    torch.cuda.synchronize()

    folder = Path(os.environ["JOB_FOLDER"]) / "dumps"
    folder.mkdir(exist_ok=True)
    (folder / f"trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
