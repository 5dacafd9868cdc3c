"""Calls NCCL from many kinds of place, and prints the stack that Python sees at each call."""

import _ctypes
import asyncio
import ctypes
import json
import os
import sys
import threading
import time

from client import INT32, SUM, buffer, check, comm, connect, disconnect, nccl, stream

PR_SET_NAME = 15


def frames_from(frame):
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        frame = frame.f_back


def expect(waiting_thread):
    stack = list(frames_from(sys._getframe(1)))
    stack += frames_from(sys._current_frames().get(waiting_thread))
    print(json.dumps(stack))
    return ctypes.c_size_t(1)


def call(waiting_thread=None):
    check(nccl.ncclAllReduce(data, data, expect(waiting_thread), INT32, SUM, comm, stream))


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def define(source, path):
    names = dict(globals())
    exec(compile(source, path, "exec"), names)
    return names


def python():
    class Model:
        def __init__(self):
            self.parts = [
                1,
                call(),
                3,
            ]

    def generate():
        yield Model()

    async def serve():
        await asyncio.sleep(0)
        call()

    def recurse(depth):
        return recurse(depth - 1) if depth else call()

    # Often enough for the interpreter to specialise the code.
    for _ in range(20):
        list(generate())
    asyncio.run(serve())
    in_thread(call)
    recurse(40)
    # Each of these takes the memory of the last.
    for lines in (0, 1, 2, 300, 70000):
        define("\n" * lines + "call()", "/made/up.py")
    for path in ("/a.py", "/b.py", "/größe.py", "/訓練.py", "/🙂.py"):
        define("call()", path)
    define("for i in [0]:\n" + "    x = i + 1\n" * 400 + "    call()", "/long.py")


def named_thread(name, function):
    def run():
        ctypes.CDLL(None).prctl(PR_SET_NAME, name)
        function()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


def backward():
    """As in PyTorch: a thread of that name works while another waits in that function."""
    source = "def _engine_run_backward(start, done):\n    start.release(); done.acquire()"
    run_backward = define(source, "/lib/torch/autograd/graph.py")["_engine_run_backward"]
    start, done, main = threading.Lock(), threading.Lock(), threading.get_ident()
    start.acquire(), done.acquire()

    def engine():
        for _ in range(4):
            start.acquire()
            time.sleep(0.02)
            call(main)
            named_thread(b"pt_nccl_watchdg", call).join()
            done.release()
        while sys._current_frames()[main].f_code is run_backward.__code__:
            time.sleep(0.001)
        call()

    thread = named_thread(b"pt_autograd_0", engine)
    for _ in range(2):
        run_backward(start, done)
        run_backward(start, done)
    thread.join()


def churn():
    """Threads and their frames come and go while an autograd thread looks for backward()."""

    def recurse(depth):
        return depth and recurse(depth - 1)

    thread = named_thread(b"pt_autograd_0", lambda: [call() for _ in range(300)])
    while thread.is_alive():
        in_thread(lambda: recurse(500))


def relays():
    """Each of the modules named as arguments calls back by both of its paths, and is unloaded."""
    callback = ctypes.CFUNCTYPE(None)(call)
    for path in sys.argv[2:]:
        module = ctypes.CDLL(path)
        for padding in (0, 0, 4096):
            for side in (0, 1):
                module.relay(side, ctypes.c_size_t(padding), callback)
        _ctypes.dlclose(module._handle)


def many():
    code = compile("nccl.ncclGroupStart()\nnccl.ncclGroupEnd()", "/many.py", "exec")
    for line in range(1, 17000, 2):
        exec(code.replace(co_firstlineno=line))


def unwinder_descriptors():
    """The shim's marker and the pipe opened next. Real CUDA has pipes of its own, and uses them."""
    paths = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    targets = {n: os.readlink(paths[n]) for n in sorted(paths) if os.path.lexists(paths[n])}
    [marker] = [n for n, target in targets.items() if target.startswith("/memfd:nccltape")]
    pipes = [n for n, target in targets.items() if target.startswith("pipe:") and n > marker]
    return [marker, *pipes[:2]]


def closed_descriptors():
    """The numbers of the unwinder's descriptors become those of the job's own file."""
    with open("precious", "w+") as file:
        file.write("as it was")
        file.flush()
        file.seek(0)
        for descriptor in unwinder_descriptors():
            os.dup2(file.fileno(), descriptor)
        python()
        assert file.read() == "as it was"


if __name__ == "__main__":
    connect()
    data = buffer()
    globals()[sys.argv[1]]()
    disconnect()
