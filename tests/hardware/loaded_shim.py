"""The shim that this process has loaded."""

import ctypes
from pathlib import Path


def mappings() -> list[list[str]]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split() for line in lines if line.endswith("/libgemini_shim.so")]


def library() -> ctypes.CDLL:
    return ctypes.CDLL(mappings()[0][-1])


def holds(address: int) -> bool:
    ranges = (words[0].split("-") for words in mappings())
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)
