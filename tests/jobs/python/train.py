"""An ordinary DDP training job, which knows nothing of nccltape. Runs on the CPU too."""

import argparse
import hashlib
import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 3


def log_metrics(loss, size):
    metrics = loss.detach().repeat(size)
    dist.all_reduce(metrics)
    return metrics[0].item()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--wrong-count", type=int, metavar="RANK")
    parser.add_argument("--sleep", type=int, metavar="RANK", help="stops ahead of the last step")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for the last step")
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank = dist.get_rank()

    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8))
    model = DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step in range(STEPS):
        last = step == STEPS - 1
        if last:
            print("ready", flush=True)
        if last and options.timeout:
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=options.timeout))
        if last and rank == options.sleep:
            time.sleep(600)
        optimizer.zero_grad()
        loss = model(torch.randn(16, 64).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(log_metrics(loss, 1024 if last and rank == options.wrong_count else 1 << 20))

    digest = hashlib.sha256(repr(losses).encode())
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    print(f"result train {rank} {digest.hexdigest()}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
