"""PyTorch's kinds of parallelism, each as a few tiny steps. All but `graph` run on the CPU too."""

import os

import torch
import torch.distributed as dist
from scenarios import NEXT, PREVIOUS, RANK, SIZE, run
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

WIDTH = 32
GRAPH_LAUNCHES = 1000
DEVICE = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")


def network():
    torch.manual_seed(0)
    layers = [nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)]
    return nn.Sequential(*layers).to(DEVICE)


def random(seed, rows=8):
    return torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def train(model, batches=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    losses = []
    for batch in batches or [random(10 * RANK + step) for step in range(2)]:
        optimizer.zero_grad()
        loss = model(batch.to(DEVICE, non_blocking=True)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss)
    return [*losses, *model.parameters()]


def ddp():
    return train(nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=0.004))


def fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel

    return train(FullyShardedDataParallel(network(), device_id=DEVICE))


def fully_shard():
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    model = network()
    mesh = init_device_mesh(DEVICE.type, (SIZE,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    return train(model)


def tensor_parallel():
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(network(), init_device_mesh(DEVICE.type, (SIZE,)), plan)
    return train(model, [random(step).requires_grad_() for step in range(2)])


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    model = network()
    stage = PipelineStage(model, RANK, SIZE, DEVICE)
    schedule = Schedule1F1B(stage, n_microbatches=2 * SIZE, loss_fn=nn.functional.mse_loss)
    inputs = [random(1, rows=4 * SIZE)] if RANK == 0 else []
    schedule.step(*inputs, target=random(2, rows=4 * SIZE) if RANK == SIZE - 1 else None)
    return [parameter.grad for parameter in model.parameters()]


def all_to_all():
    even = torch.empty(2 * SIZE, WIDTH, device=DEVICE)
    dist.all_to_all_single(even, random(RANK, rows=2 * SIZE))
    # Rank r gets r + 1 rows from each.
    sent = [rank + 1 for rank in range(SIZE)]
    uneven = torch.empty((RANK + 1) * SIZE, WIDTH, device=DEVICE)
    dist.all_to_all_single(uneven, random(RANK, rows=sum(sent)), [RANK + 1] * SIZE, sent)
    return [even, uneven]


def batch_isend_irecv():
    received = [torch.empty(rows, WIDTH, device=DEVICE) for rows in (1, 300)]
    batch = [dist.P2POp(dist.isend, random(RANK, len(tensor)), NEXT) for tensor in received]
    batch += [dist.P2POp(dist.irecv, tensor, PREVIOUS) for tensor in received]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return received


def subgroup():
    group = dist.new_group(list(range(SIZE)))
    values = random(RANK)
    dist.all_reduce(values, dist.ReduceOp.MAX, group)
    return [values]


def data_loader():
    rows = random(RANK).cpu()
    loader = torch.utils.data.DataLoader(
        rows, batch_size=4, num_workers=2, pin_memory=DEVICE.type == "cuda"
    )
    return train(nn.parallel.DistributedDataParallel(network()), loader)


def graph():
    values, step = random(RANK), random(RANK + SIZE)
    # NCCL connects at first use, which a capture would not allow.
    dist.all_reduce(values)
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    # The watchdog's thread may query an event meanwhile.
    with torch.cuda.graph(captured, capture_error_mode="thread_local"):
        values.div_(SIZE).add_(step)
        dist.all_reduce(values)
    for _ in range(GRAPH_LAUNCHES):
        captured.replay()
    torch.cuda.synchronize()
    # NCCL will not destroy a communicator while a graph holds it.
    captured.reset()
    return [values]


def to_bytes(tensor):
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return local.detach().float().cpu().numpy().tobytes()


if __name__ == "__main__":
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
        dist.init_process_group("nccl", device_id=DEVICE)
    else:
        dist.init_process_group("gloo")
    run(globals(), to_bytes)
    dist.barrier()
    dist.destroy_process_group()
