"""Every operation of NCCL 2.7 through ctypes, with step marks."""

import ctypes
import time

from client import COUNT, INT32, SUM, buffer, check, comm, connect, disconnect, nccl, read, stream
from scenarios import NEXT, PREVIOUS, RANK, run

mark_step = getattr(ctypes.CDLL(None), "nccltape_step", lambda step: None)


def collectives():
    send, *recv = (buffer() for _ in range(6))
    for step in range(3):
        mark_step(ctypes.c_uint64(step))
        check(nccl.ncclAllReduce(send, recv[0], COUNT, INT32, SUM, comm, stream))
        check(nccl.ncclBroadcast(send, recv[1], COUNT, INT32, 1, comm, stream))
        check(nccl.ncclReduce(send, recv[2], COUNT, INT32, SUM, 0, comm, stream))
        check(nccl.ncclAllGather(send, recv[3], COUNT, INT32, comm, stream))
        check(nccl.ncclReduceScatter(send, recv[4], COUNT, INT32, SUM, comm, stream))
    return recv


def ring():
    send, recv = buffer(), buffer()
    check(nccl.ncclGroupStart())
    check(nccl.ncclSend(send, COUNT, INT32, NEXT, comm, stream))
    check(nccl.ncclRecv(recv, COUNT, INT32, PREVIOUS, comm, stream))
    check(nccl.ncclGroupEnd())
    return [recv]


def absent():
    """Rank 1 never makes the second call."""
    data = buffer()
    check(nccl.ncclAllReduce(data, data, COUNT, INT32, SUM, comm, stream))
    read(data)
    print("ready", flush=True)
    time.sleep(600 * RANK)
    check(nccl.ncclAllReduce(data, data, COUNT, INT32, SUM, comm, stream))
    return [data]


if __name__ == "__main__":
    connect()
    run(globals(), read)
    disconnect()
