"""One rank of PyTorch makes COUNT small collectives, and with FILE keeps their execution trace."""

import sys

import torch
import torch.distributed as dist


def main(count: int, file: str | None) -> None:
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    part, whole = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
    dist.all_reduce(part)
    observer = torch.profiler.ExecutionTraceObserver()
    if file:
        observer.register_callback(file)
        observer.start()
    for _ in range(count // 3):
        dist.all_reduce(part)
        dist.all_gather_into_tensor(whole, part)
        dist.reduce_scatter_tensor(part, whole)
    torch.cuda.synchronize()
    if file:
        observer.stop()
        observer.unregister_callback()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None)
