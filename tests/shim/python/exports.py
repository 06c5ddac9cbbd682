"""Holds the shim's hooks against a real libcuda.so.1, whose lookups work with no GPU."""

import ctypes
import json
import re

from elf import exports

CONCERNS = re.compile("Launch|Alloc|MemCreate|Array(3D)?Create|PoolCreate|GraphAddNode|MemMap")
NEWER_THAN_THE_DRIVER = {"cuGraphAddNode_v3"}
EXCUSES = {
    "runs on the host": "cuLaunchHostFunc cuLaunchHostFunc_v2",
    "host memory": "cuMemAllocHost cuMemAllocHost_v2 cuMemHostAlloc",
    "32-bit forms from before CUDA 3.2, which today's contexts do not take": (
        "cuMemAlloc cuMemAllocPitch cuArrayCreate cuArray3DCreate"
    ),
    "only reads": ("cuGraphMemAllocNodeGetParams cuMemGetAllocationGranularity cuMemGetAllocationPropertiesFromHandle"),
    "maps memory that cuMemCreate has charged": "cuMemMapArrayAsync",
    "a debugger's variable": "cudbgEnableLaunchBlocking",
}

library = ctypes.CDLL("libcuda.so.1")
# The lookup loads the shim.
assert library.cuInit
shim, driver = exports("libgemini_shim.so"), exports("libcuda.so")
excused = {name for names in EXCUSES.values() for name in names.split()}
unhooked = {name.removesuffix("_ptsz") for name in driver if CONCERNS.search(name) and name not in shim}

wrapped = 0
unwrapped: set[str] = set()
for base in {name.split("_")[0] for name in shim}:
    for version in [*range(11030, 11090, 10), *range(12000, 12100, 10), 13000, 13010, 13020]:
        for flags in (0, 2):
            found = ctypes.c_void_p()
            library.cuGetProcAddress_v2(base.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), None)
            if found.value in shim.values():
                wrapped += 1
            elif found.value:
                unwrapped.add(base)

report = {
    "hooked": len(shim),
    "unexplained": sorted(unhooked - excused),
    "needless_excuses": sorted(excused - unhooked),
    "not_in_driver": sorted(shim.keys() - driver.keys() - NEWER_THAN_THE_DRIVER),
    "aliased": sorted(name for name in shim if list(driver.values()).count(driver.get(name, 0)) > 1),
    "lookups_wrapped": wrapped,
    "lookups_unwrapped": sorted(unwrapped),
}
print(json.dumps(report))
