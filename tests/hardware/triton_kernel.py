"""A kernel for Triton, which compiles it from this file's text."""

import importlib
from typing import Any

triton: Any = importlib.import_module("triton")
tl: Any = importlib.import_module("triton.language")


def double_block(values: Any) -> None:
    places = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, 2 * tl.load(places))


double = triton.jit(double_block)
