"""Jobs in PyTorch, and in Triton, CuPy and JAX where those are installed. They need a real GPU."""

import importlib
import json
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import loaded_shim

torch: Any = importlib.import_module("torch")
Step = Callable[[], object]


def training(model: Any, batch: Any, prepare: Callable[[Any], Any] = lambda model: model) -> Step:
    optimiser, forward = torch.optim.Adam(model.to(batch).parameters()), prepare(model)

    def step() -> None:
        forward(batch).square().mean().backward()
        optimiser.step()

    return step


def step_of(kind: str) -> Step:
    nn, half = torch.nn, {"device": "cuda", "dtype": torch.bfloat16}
    if kind in ("float32", "bf16"):
        model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 900, 10))
        return training(model, torch.randn(64, 3, 32, 32, **(half if kind == "bf16" else {"device": "cuda"})))
    if kind == "attention":
        return training(nn.TransformerEncoderLayer(512, 8, batch_first=True), torch.randn(8, 256, 512, **half))
    if kind == "compiled":
        return training(nn.Sequential(nn.Linear(512, 512), nn.GELU()), torch.randn(256, 512, **half), torch.compile)
    if kind == "triton":
        double, values = importlib.import_module("triton_kernel").double, torch.zeros(1 << 20, device="cuda")
        return lambda: double[(1024,)](values)
    numpy = importlib.import_module({"cupy": "cupy", "jax": "jax.numpy"}[kind])
    matrix = numpy.ones((512, 512), dtype="float32")
    return lambda: float(numpy.tanh(matrix @ matrix).sum())


def count_one(step: Step) -> dict[str, int]:
    """The launches that the shim sees, and the kernels, memsets and copies within the GPU that the profiler does."""
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    shim = loaded_shim.library()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        before = shim.gemini_shim_launches()
        for _ in range(20):
            step()
        torch.cuda.synchronize()
        seen = shim.gemini_shim_launches() - before
    on_gpu = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    metered = [name for name in on_gpu if not name.startswith(("Memcpy HtoD", "Memcpy DtoH", "Optimizer."))]
    return {"seen": seen, "profiled": len(metered), "unhooked": shim.gemini_shim_unhooked()}


def count(*kinds: str) -> None:
    """Prints a line for each kind of work. One process does them all, since PyTorch is slow to start."""
    torch.zeros(1, device="cuda")
    for kind in kinds:
        try:
            print(json.dumps(count_one(step_of(kind))), flush=True)
        except (ImportError, RuntimeError) as error:
            print(json.dumps({"error": repr(error)}), flush=True)


def capture() -> object:
    """Whether a graph that was captured beside a launching thread computes the right answer."""
    total, noise = torch.zeros(1024, device="cuda"), torch.zeros(1 << 24, device="cuda")
    side, own, done = torch.cuda.Stream(), torch.cuda.Stream(), threading.Event()
    total.add_(0)
    noise.add_(1)
    torch.cuda.synchronize()

    def other() -> None:
        with torch.cuda.stream(side):
            while not done.is_set():
                noise.add_(1)

    thread = threading.Thread(target=other, daemon=True)
    thread.start()
    with torch.cuda.stream(own):
        for _ in range(10):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            total.add_(1)
            time.sleep(0.02)
            graph.capture_end()
            for _ in range(10):
                graph.replay()
            own.synchronize()
    alive = thread.is_alive()
    done.set()
    thread.join()
    return alive and total.min().item() == total.max().item() == 100


def rate() -> object:
    """Matrix products a second."""
    matrix = torch.randn(4096, 4096, device="cuda")
    for seconds in (1, 4):
        start, products = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(20):
                matrix @ matrix
            torch.cuda.synchronize()
            products += 20
    return products / (time.perf_counter() - start)


def fill() -> object:
    """The MiB that PyTorch gets before it runs out, twice over, and what it is told is free and in all."""
    (free, total), taken = torch.cuda.mem_get_info(), []
    for _ in range(2):
        blocks: list[object] = []
        try:
            while len(blocks) < 64:
                blocks.append(torch.empty(64 << 20, dtype=torch.uint8, device="cuda"))
        except torch.cuda.OutOfMemoryError:
            pass
        taken.append(64 * len(blocks))
        blocks.clear()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    return {"taken": taken, "free": free >> 20, "total": total >> 20}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
