"""Starts a real libcudart, and reports which of the hooked functions its tables hold.

On the test driver it makes all its lookups and then stops, for want of undocumented tables.
"""

import ctypes
import json
import sys
from pathlib import Path

from elf import exports, mappings

driver_handle = ctypes.CDLL("libcuda.so.1")
ctypes.CDLL(sys.argv[1]).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))

# Its tables are in its writable data, or in the zeroed memory that follows that.
start, end = (int(edge, 16) for edge in mappings("libcudart")[-1][0].split("-"))
for line in Path("/proc/self/maps").read_text().splitlines():
    if line.startswith(f"{end:x}-") and len(line.split()) == 5:
        end = min(int(line.split()[0].split("-")[1], 16), end + (1 << 16))
        break
words = set(memoryview(ctypes.string_at(start, end - start)).cast("Q"))

shim, driver = exports("libgemini_shim.so"), exports("libcuda.so")
wrapped = [name for name, address in shim.items() if address in words]
bypassed = [name for name in shim if name in driver and driver[name] in words]
print(json.dumps({"wrapped": wrapped, "bypassed": bypassed}))
