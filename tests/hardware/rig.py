"""The agent, and the pods and processes that the checks are made of."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RATION, PROBE = str(HERE / "ration"), [str(HERE / "gpu-probe")]
# Flags for a pod whose tokens never hold it back.
RICH = "--tokens 2000 --force --full-queue"


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / f"{name}.py"), *map(str, arguments)]


class Job:
    """A process that answers with lines of JSON."""

    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self.name, self.process = name, process

    def send(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)

    def answer(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"the job ended with status {self.process.wait()}")

    def ask(self, line: str) -> Any:
        self.send(line)
        return self.answer()


class Rig:
    def __init__(self, scratch: Path, test_driver: bool) -> None:
        self.scratch, self.test_driver, self.jobs = scratch, test_driver, 0
        self.agent: subprocess.Popen[bytes] | None = None
        self.environment = dict(os.environ, PYTHONDONTWRITEBYTECODE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        self.environment.update(RATION_SERVER=str(scratch / "agent.sock"), CUDA_DEVICE_ORDER="PCI_BUS_ID")
        self.environment.setdefault("CUDA_VISIBLE_DEVICES", "0")
        if test_driver:
            self.environment.update(LD_LIBRARY_PATH=str(HERE / "test-driver"), FAKE_CUDA_DIR=str(scratch))
            for switch, value in (("reserved", 640), ("context", 300), ("event", 2500), ("junk", 1)):
                (scratch / switch).write_text(str(value))

    def ration(self, *words: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([RATION, *words], env=self.environment, capture_output=True, text=True, check=False)

    def start_agent(self) -> None:
        """Starts it, unless it runs."""
        if self.agent and self.agent.poll() is None:
            return
        log, settings = self.scratch / "log", self.scratch / "agent.toml"
        settings.write_text("")
        places = ["--config", settings, "--socket", self.scratch / "agent.sock", "--state-dir", self.scratch / "state"]
        with log.open("w") as file:
            self.agent = subprocess.Popen([RATION, "agent", *map(str, places)], env=self.environment, stderr=file)
        while self.ration("get", "pods").returncode:
            if self.agent.poll() is not None:
                raise RuntimeError(f"the agent does not start: {log.read_text().strip()}")
            time.sleep(0.1)

    def close(self) -> None:
        if self.agent:
            self.ration("remove", "--all")
            self.agent.terminate()
            self.agent.wait()

    def get(self, *what: str) -> Any:
        self.start_agent()
        return json.loads(self.ration("get", *what, "-o", "json").stdout)[0]

    def billed(self, job: Job) -> float:
        """The GPU seconds of a job that still runs, once NVML has had time to show them."""
        time.sleep(1.5)
        return float(sum(gpu["used_seconds"] for gpu in self.get("pods", job.name)["gpus"]))

    @contextmanager
    def start(self, flags: str | None, command: list[str], **variables: str) -> Iterator[Job]:
        """Runs a command under `ration run` with these flags, or with `None` outside Ration."""
        self.jobs += 1
        name, pipe = f"job-{self.jobs}", subprocess.PIPE
        if flags:
            self.start_agent()
            command = [RATION, "run", "--quiet", "--name", name, *flags.split(), "--", *command]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=self.environment | variables) as process:
            try:
                yield Job(name, process)
            finally:
                process.terminate()

    @contextmanager
    def probe(self, flags: str | None, *before: str, **variables: str) -> Iterator[Job]:
        """`gpu-probe`, once it has opened the GPU."""
        with self.start(flags, [*before, *PROBE], **variables) as job:
            job.ask("device")
            yield job

    def run(self, flags: str | None, command: list[str], **variables: str) -> Any:
        with self.start(flags, command, **variables) as job:
            return job.answer()
