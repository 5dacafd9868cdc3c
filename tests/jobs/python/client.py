"""The driver and NCCL through ctypes, as vLLM calls them. Needs nothing newer than NCCL 2.7."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

from scenarios import RANK, SIZE, from_rank_0

COUNT, INT32, SUM = c_size_t(256), 2, 0
ELEMENTS = SIZE * COUNT.value


class Unhooked:
    """Gets past the shim as a statically linked NCCL does: by aliases, in a scope of its own."""

    def __init__(self):
        self.library = ctypes.CDLL("libnccl.so.2", os.RTLD_DEEPBIND)

    def __getattr__(self, name):
        return getattr(self.library, f"p{name}")


cuda = ctypes.CDLL("libcuda.so.1")
nccl = Unhooked() if "JOB_UNHOOKED" in os.environ else ctypes.CDLL("libnccl.so.2")
comm, stream = c_void_p(), c_void_p()


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def check(result):
    assert result == 0, f"error {result}"


def new_id():
    unique = UniqueId()
    check(nccl.ncclGetUniqueId(byref(unique)))
    return bytes(unique)


def connect():
    context = c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(byref(context), int(os.environ["LOCAL_RANK"])))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuStreamCreate(byref(stream), 0))
    unique = UniqueId.from_buffer_copy(from_rank_0(new_id))
    check(nccl.ncclCommInitRank(byref(comm), SIZE, unique, RANK))


def disconnect():
    check(cuda.cuStreamSynchronize(stream))
    check(nccl.ncclCommDestroy(comm))


def buffer():
    address = c_void_p()
    values = (ctypes.c_int32 * ELEMENTS)(*range(RANK, RANK + ELEMENTS))
    check(cuda.cuMemAlloc_v2(byref(address), c_size_t(4 * ELEMENTS)))
    check(cuda.cuMemcpyHtoD_v2(address, values, c_size_t(4 * ELEMENTS)))
    return address


def read(address):
    values = (ctypes.c_int32 * ELEMENTS)()
    check(cuda.cuMemcpyDtoH_v2(values, address, c_size_t(4 * ELEMENTS)))
    return bytes(values)
