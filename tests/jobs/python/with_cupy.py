"""CuPy's own binding of NCCL."""

import os

import cupy
import numpy as np
from cupy.cuda import nccl
from scenarios import NEXT, PREVIOUS, RANK, SIZE, from_rank_0, run

COUNT = 1000
FLOAT, SUM = nccl.NCCL_FLOAT32, nccl.NCCL_SUM


def arrays(count):
    random = np.random.default_rng(RANK)
    made = [cupy.asarray(random.standard_normal(SIZE * COUNT, np.float32)) for _ in range(count)]
    cupy.cuda.Device().synchronize()
    return made


def collectives():
    source, *outputs = arrays(6)
    send, recv = source.data.ptr, [array.data.ptr for array in outputs]
    stream = cupy.cuda.Stream(non_blocking=True)
    comm.allReduce(send, recv[0], COUNT, FLOAT, SUM, stream.ptr)
    comm.broadcast(send, recv[1], COUNT, FLOAT, 1, stream.ptr)
    comm.reduce(send, recv[2], COUNT, FLOAT, SUM, 0, stream.ptr)
    comm.allGather(send, recv[3], COUNT, FLOAT, stream.ptr)
    comm.reduceScatter(send, recv[4], COUNT, FLOAT, SUM, stream.ptr)
    stream.synchronize()
    return outputs


def ring():
    source, output = arrays(2)
    stream = cupy.cuda.Stream.null
    nccl.groupStart()
    comm.send(source.data.ptr, COUNT, FLOAT, NEXT, stream.ptr)
    comm.recv(output.data.ptr, COUNT, FLOAT, PREVIOUS, stream.ptr)
    nccl.groupEnd()
    stream.synchronize()
    return [output]


if __name__ == "__main__":
    cupy.cuda.Device(int(os.environ["LOCAL_RANK"])).use()
    comm = nccl.NcclCommunicator(SIZE, from_rank_0(nccl.get_unique_id), RANK)
    run(globals(), lambda array: array.get().tobytes())
    comm.destroy()
