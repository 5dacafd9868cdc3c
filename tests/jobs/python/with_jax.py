"""JAX's collectives and a sharded training step, a process a rank. Runs on the CPU too."""

import os

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scenarios import RANK, SIZE, run

ROWS = PartitionSpec("ranks")


def mesh():
    return Mesh(np.array(jax.devices()), ("ranks",))


def sharded(seed):
    local = np.random.default_rng([seed, RANK]).standard_normal((4 * SIZE, 32), np.float32)
    return jax.make_array_from_process_local_data(NamedSharding(mesh(), ROWS), local)


def collectives():
    def on_each_rank(x):
        ring = [(rank, (rank + 1) % SIZE) for rank in range(SIZE)]
        return (
            x + lax.psum(x, "ranks"),
            lax.all_gather(x, "ranks", tiled=True),
            lax.psum_scatter(x, "ranks", tiled=True),
            lax.all_to_all(x, "ranks", 0, 0, tiled=True),
            lax.ppermute(x, "ranks", ring),
        )

    mapped = jax.shard_map(on_each_rank, mesh=mesh(), in_specs=ROWS, out_specs=ROWS)
    return jax.jit(mapped)(sharded(0))


def training():
    # No matrix product: XLA picks its kernel by timing, so two runs may round differently.
    def loss(weights, batch):
        return ((batch * weights - 1) ** 2).mean()

    def step(weights, batch):
        return weights - 0.1 * jax.grad(loss)(weights, batch)

    everywhere = NamedSharding(mesh(), PartitionSpec())
    weights = jax.make_array_from_process_local_data(everywhere, np.ones(32, np.float32))
    compiled = jax.jit(step, out_shardings=everywhere)
    for seed in range(3):
        weights = compiled(weights, sharded(seed))
    return [weights]


if __name__ == "__main__":
    coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    device = int(os.environ["LOCAL_RANK"])
    jax.distributed.initialize(coordinator, SIZE, RANK, local_device_ids=[device])
    run(globals(), lambda array: np.asarray(array.addressable_data(0)).tobytes())
    jax.distributed.shutdown()
