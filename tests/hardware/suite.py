"""Checks Ration on the first GPU, which must be otherwise idle. Needs root, and takes under 8 minutes."""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from checks import CHECKS, Findings
from rig import Rig

TIME_LIMIT = 465
CHECK_LIMIT = 150


def findings(check: Callable[[Rig], Findings], rig: Rig, seconds: int) -> Findings:
    if rig.test_driver and check.__name__.startswith("torch_"):
        yield None, "not run: PyTorch needs a real GPU"
    elif seconds <= 0:
        yield False, "not run: out of time"
    else:
        signal.alarm(seconds)
        try:
            yield from check(rig)
        except (ArithmeticError, LookupError, OSError, RuntimeError, ValueError) as error:
            yield False, repr(error)
        finally:
            signal.alarm(0)


def time_out(*_: object) -> None:
    raise TimeoutError("the check took too long")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--test-driver", action="store_true", help="try the suite itself, on the simulated driver")
    parser.add_argument("--only", choices=[check.__name__ for check in CHECKS], action="append", help="a check to run")
    options, start, failures = parser.parse_args(), time.monotonic(), 0
    signal.signal(signal.SIGALRM, time_out)
    with tempfile.TemporaryDirectory() as scratch, closing(Rig(Path(scratch), options.test_driver)) as rig:
        for check in (check for check in CHECKS if not options.only or check.__name__ in options.only):
            for passed, text in findings(check, rig, min(CHECK_LIMIT, int(start + TIME_LIMIT - time.monotonic()))):
                print(f"{ {True: 'pass', False: 'FAIL', None: 'note'}[passed] }  {check.__name__}: {text}", flush=True)
                failures += passed is False
    where = "the simulated driver, not a GPU" if options.test_driver else "a real GPU"
    print(f"{failures} failed in {time.monotonic() - start:.0f} s, on {where}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
