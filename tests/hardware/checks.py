"""The checks. Each yields whether it passed, or None for a figure that is only reported, and what it found."""

import importlib.util
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from rig import RICH, Rig, script

Findings = Iterator[tuple[bool | None, str]]


def doctor(rig: Rig) -> Findings:
    ran = rig.ration("doctor", "--gpu", "-o", "json")
    if not ran.stdout:
        raise RuntimeError(ran.stderr.strip())
    report = json.loads(ran.stdout)
    yield None, f"{report['gpu']}, CUDA {report['cuda']}, Linux {report['kernel']}"
    for row in report["checks"]:
        yield row["verdict"] == "ok", f"{row['what']}: {row['error'] or row['found']} {row['unit']}"


def address_matching(rig: Rig) -> Findings:
    missed = rig.run(RICH, script("driver_jobs", "lookups"))
    yield not missed, f"lookups that miss the shim: {missed}"


def capture(rig: Rig) -> Findings:
    found = rig.run(f"{RICH} --gpu-ceiling 30", script("driver_jobs", "capture"))
    yield found, "graphs are captured and replayed beside another thread"


def tokens(rig: Rig) -> Findings:
    with rig.probe("--tokens 120 --bank 1s") as job:
        spent = job.ask("steady 1000 2000")["gpu"]
        found = job.ask("steady 1000 4000")
        yield 0.36 <= found["share"] <= 0.415, f"120 tokens buy {found['share']:.1%} of the GPU"
        bias = rig.billed(job) / (spent + found["gpu"])
        yield abs(bias - 1) <= 0.03, f"the agent bills {bias:.3f} times the kernels' length"
    with rig.probe("--tokens 700 --force") as large, rig.probe("--tokens 300 --force") as small:
        for job in (large, small):
            job.send("steady 1000 1500\nsteady 1000 4000")
        for job, due in ((large, 0.7), (small, 0.3)):
            job.answer()
            share = job.answer()["share"]
            yield abs(share - due) <= 0.04, f"with {due:.0%} of the tokens on a full GPU: {share:.1%}"


def lone_step(rig: Rig) -> Findings:
    with rig.probe(None) as bare, rig.probe("--tokens 400 --force") as job:
        for host in (0, 50, 90):
            without, within = (each.ask(f"step 100 1000 {host} 9")["median"] for each in (bare, job))
            yield within / without <= 1.02, f"with {host} ms of host work: {within / without:.3f} times the time"


def no_shim(rig: Rig) -> Findings:
    for how, flags, before in (("--no-shim", f"{RICH} --no-shim", ()), ("a bypass", RICH, ("env", "-u", "LD_PRELOAD"))):
        with rig.probe(flags, *before) as job:
            truth = job.ask("requests 200 1000 1300 4")["gpu"]
            bias = rig.billed(job) / truth
            yield abs(bias - 1) <= 0.2, f"bursts under {how} are billed {bias:.2f} times their length"
            problems = rig.get("pods", job.name)["problems"]
            yield bool(problems) == bool(before), f"its problems: {problems}"


def full_card(rig: Rig) -> Findings:
    """Eight pods, each with what a slot would give it."""
    with rig.probe(None) as bare:
        usable = bare.ask("fill")["total"]
    time.sleep(2)
    with ExitStack() as stack:
        flags = f"--tokens 20 --force --full-queue --gpu-memory {usable // 8}"
        jobs = [stack.enter_context(rig.probe(flags)) for _ in range(8)]
        found = [job.ask("fill") for job in jobs]
    contexts = {(each["total"] - each["free"]) >> 20 for each in found}
    yield all(each["fits"] for each in found), f"of {usable >> 20} MiB, each fills its eighth; contexts take {contexts}"


def memory_shown(rig: Rig) -> Findings:
    flags = f"{RICH} --gpu-memory 2GiB"
    taken = rig.run(flags, script("driver_jobs", "pool_cap"))
    yield 0 <= taken["free"] - taken["taken"] <= 64, f"a pool under a cap of 2 GiB, in MiB: {taken}"
    if shutil.which("nvidia-smi") and not rig.test_driver:
        total = rig.run(flags, ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"])
        yield total == 2048, f"nvidia-smi shows {total} MiB"


def waits_and_tuning(rig: Rig) -> Findings:
    with rig.probe("--tokens 100") as job:
        for wait in ("wait-value", "host-function"):
            seconds = job.ask(f"{wait} 20")["wall"]
            yield seconds <= 1, f"20 launches behind a {wait}: {seconds:.2f} s"
        for tuner in ("tune", "tune-spinning"):
            found = job.ask(f"{tuner} 50")
            yield found["wrong"] <= 2 and not found["ran_out"], f"{tuner}, 50 contests with 100 tokens: {found}"


def starved_of_cpu(rig: Rig) -> Findings:
    """A spinner in the pod uses up its quota, so that its threads are stopped for most of each period."""
    beside = ("sh", "-c", 'timeout 30 sh -c "while kill -0 $$; do :; done" >/dev/null 2>&1 & exec "$0"')
    with rig.probe(f"{RICH} --cpu-ceiling 40", *beside) as job:
        truth = job.ask("requests 1 1000 1 400")["gpu"]
        bias = rig.billed(job) / truth
    yield abs(bias - 1) <= 0.05, f"billed {bias:.3f} times the true time"


def event_cost(rig: Rig) -> Findings:
    with rig.probe(None) as bare:
        for micros in (5, 20, 200):
            for mode, time_all in (("estimated", "0"), ("all timed", "1")):
                with rig.probe(RICH, RATION_SHIM_TIME_ALL=time_all) as job:
                    without, within = (each.ask(f"steady {micros} 300") for each in (bare, job))
                    slowdown, bias = without["share"] / within["share"], rig.billed(job) / within["gpu"]
                yield None, f"{micros} us kernels, {mode}: {slowdown:.2f} times the time, billed {bias:.2f} times"


def time_slices_and_nvml(rig: Rig) -> Findings:
    with rig.probe(None) as busy:
        busy.send("steady 1000 60000")
        yield None, f"a 5 ms kernel beside another process: {rig.run(None, script('driver_jobs', 'slices'))}"
        yield None, f"process {busy.process.pid}, as NVML sees it: {rig.run(None, script('nvml_job'))}"


def torch_launch_counts(rig: Rig) -> Findings:
    kinds = ["float32", "bf16", "attention", "compiled"]
    kinds += [name for name in ("triton", "cupy", "jax") if importlib.util.find_spec(name)]
    with rig.start(RICH, script("torch_jobs", "count", *kinds), XLA_FLAGS="--xla_gpu_enable_command_buffer=") as job:
        for kind in kinds:
            found = job.answer()
            yield found.get("seen", 0) >= found.get("profiled", 0) > 0 and not found["unhooked"], f"{kind}: {found}"


def torch_capture(rig: Rig) -> Findings:
    yield rig.run(f"{RICH} --gpu-ceiling 30", script("torch_jobs", "capture")), "replayed graphs give the right answer"


def torch_throughput(rig: Rig) -> Findings:
    """A GPU that rests can clock higher, so these are allowed 5 points."""
    full = rig.run(None, script("torch_jobs", "rate"))
    for limit in (30, 100):
        share = 100 * rig.run(f"{RICH} --gpu-ceiling {limit}", script("torch_jobs", "rate")) / full
        yield abs(share - limit) <= 5, f"at {limit}%: {share:.1f}% of {full:.1f} products a second"


def torch_memory_caps(rig: Rig) -> Findings:
    for allocator in ("backend:native", "expandable_segments:True", "backend:cudaMallocAsync"):
        found = rig.run(f"{RICH} --gpu-memory 2GiB", script("torch_jobs", "fill"), PYTORCH_CUDA_ALLOC_CONF=allocator)
        is_full = all(0 <= found["free"] - mib <= 128 for mib in found["taken"])
        yield found["total"] == 2048 and is_full, f"{allocator}: {found}"


# If time runs out, the least is lost at the end.
CHECKS: list[Callable[[Rig], Findings]] = [
    doctor,
    address_matching,
    capture,
    tokens,
    lone_step,
    no_shim,
    waits_and_tuning,
    starved_of_cpu,
    memory_shown,
    full_card,
    torch_capture,
    torch_throughput,
    torch_launch_counts,
    torch_memory_caps,
    time_slices_and_nvml,
    event_cost,
]
