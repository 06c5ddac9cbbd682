"""Launches kernels from cuda-bindings or numba-cuda, and reports the share of the GPU that they got."""

import ctypes
import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

LAUNCHES = 250
NANOS = 2_000_000


def checked(result: tuple[Any, ...]) -> Any:
    """The last value of a call's result, if it succeeded."""
    if int(result[0]) != 0:
        raise RuntimeError(result[0])
    return result[-1]


def bindings() -> Callable[[], object]:
    driver = importlib.import_module("cuda.bindings.driver")

    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(b"any")), b"work"))
    parameters = ((NANOS,), (ctypes.c_uint64,))
    return lambda: checked(driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0))


def numba() -> Callable[[], object]:
    cuda = importlib.import_module("numba.cuda")

    cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False

    def work(nanos: int) -> None:
        """The test driver runs any kernel for as long as its first parameter says."""

    kernel = cuda.jit("void(uint64)")(work)
    return lambda: kernel[1, 1](NANOS)


launch = {"bindings": bindings, "numba": numba}[sys.argv[1]]()
launch()
start = time.monotonic()
for _ in range(LAUNCHES - 1):
    launch()
ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()
share = (LAUNCHES - 1) * NANOS / 1e9 / (time.monotonic() - start)
shim = ctypes.CDLL("libgemini_shim.so")
print(json.dumps({"launches": LAUNCHES, "seen": shim.gemini_shim_launches(), "share": share}))
