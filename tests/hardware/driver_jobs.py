"""Jobs that call the driver directly, with a kernel of known length. They also run on the test driver."""

import ctypes
import json
import sys
import threading
import time
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p
from pathlib import Path

import loaded_shim

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if status := getattr(cuda, name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


def make(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


call("cuInit", 0)
context = make("cuDevicePrimaryCtxRetain", 0)
call("cuCtxSetCurrent", context)
module = make("cuModuleLoadData", Path(__file__).with_name("kernels.ptx").read_bytes())
spin = make("cuModuleGetFunction", module, b"spin")


def launcher(micros: float, stream: c_void_p) -> Callable[[], None]:
    length = c_uint64(int(micros * 1000))
    parameters = (ctypes.POINTER(c_uint64) * 1)(ctypes.pointer(length))
    return lambda: call("cuLaunchKernel", spin, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)


def slices() -> object:
    """The median time that other contexts add to a 5 ms kernel, between events, and its least."""
    stream, first, last = make("cuStreamCreate", 1), make("cuEventCreate", 0), make("cuEventCreate", 0)
    launch, millis, extra = launcher(5000, stream), ctypes.c_float(), []
    for _ in range(41):
        call("cuEventRecord", first, stream)
        launch()
        call("cuEventRecord", last, stream)
        call("cuEventSynchronize", last)
        call("cuEventElapsedTime", byref(millis), first, last)
        extra.append(millis.value - 5)
    return {"median_extra_ms": sorted(extra)[20], "least_extra_ms": min(extra)}


def lookups() -> object:
    """Whether `cuGetProcAddress` gives the shim's wrappers on a live driver."""
    missed = []
    for name in ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch", "cuMemAllocAsync"):
        for flags, suffix in ((0, ""), (2, "_ptsz")):
            found = c_void_p()
            call("cuGetProcAddress", name.encode(), byref(found), 11080, c_uint64(flags))
            if not loaded_shim.holds(found.value or 0):
                missed.append(name + suffix)
    return missed


def capture() -> object:
    """Captures and replays graphs while another thread launches, and says whether that thread kept going."""
    done, launched = threading.Event(), threading.Event()

    def other() -> None:
        call("cuCtxSetCurrent", context)
        launch = launcher(1000, make("cuStreamCreate", 1))
        while not done.is_set():
            launch()
            launched.set()

    thread, stream = threading.Thread(target=other, daemon=True), make("cuStreamCreate", 0)
    thread.start()
    launch = launcher(1000, stream)
    for _ in range(20):
        graph = c_void_p()
        call("cuStreamBeginCapture_v2", stream, 0)
        launch()
        time.sleep(0.02)
        call("cuStreamEndCapture", stream, byref(graph))
        call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, c_uint64(0)), stream)
    alive = thread.is_alive()
    done.set()
    thread.join()
    call("cuCtxSynchronize")
    return alive and launched.is_set()


def pool_cap() -> object:
    """The MiB that are said to be free, and that a pool then gives before it runs out."""
    free, total = c_uint64(), c_uint64()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    stream, pointer, taken = make("cuStreamCreate", 1), c_uint64(), 0
    while taken < 4096 and cuda.cuMemAllocAsync(byref(pointer), c_uint64(16 << 20), stream) == 0:
        taken += 16
    return {"free": free.value >> 20, "taken": taken}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
