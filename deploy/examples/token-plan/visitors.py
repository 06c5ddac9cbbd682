"""Sends requests at fixed rates, however slow the answers, and prints how long each took."""

import argparse
import math
import sys
import threading
import time
from http.client import HTTPConnection, HTTPException


def visit(address: str, at: float) -> None:
    start, connection = time.monotonic(), HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", "/")
        connection.getresponse().read()
        took = time.monotonic() - start
    except (OSError, HTTPException):
        took = math.inf
    connection.close()
    sys.stdout.write(f"{at:.1f} {address} {took:.3f}\n")
    sys.stdout.flush()


def keep_visiting(address: str, rates: list[float], swap_every: float, calm: float) -> None:
    start, at = time.monotonic(), 0.0
    while True:
        threading.Thread(target=visit, args=(address, at)).start()
        at += 1 / (min(rates) if at < calm else rates[int((at - calm) / swap_every) % len(rates)])
        time.sleep(max(0.0, start + at - time.monotonic()))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("services", nargs="+", metavar="HOST:PORT=RATE")
parser.add_argument("--swap-every", type=float, default=math.inf, metavar="SECONDS")
parser.add_argument("--calm-for", type=float, default=0, metavar="SECONDS")
options = parser.parse_args()
services = [service.split("=") for service in options.services]
rates = [float(rate) for _, rate in services]
for place, (address, _) in enumerate(services):
    own = rates[place:] + rates[:place]
    arguments = (address, own, options.swap_every, options.calm_for)
    threading.Thread(target=keep_visiting, args=arguments).start()
threading.Event().wait()
