"""An HTTP service whose every request takes 10 ms of CPU. Its histogram is at /metrics."""

import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COST = 0.01
BOUNDS = [0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 10, math.inf]
counts = dict.fromkeys(BOUNDS, 0)
lock = threading.Lock()


def work() -> str:
    start, enough = time.monotonic(), time.thread_time() + COST
    while time.thread_time() < enough:
        sum(range(1000))
    took = time.monotonic() - start
    with lock:
        for bound in BOUNDS:
            counts[bound] += took <= bound
    return "ok\n"


def metrics() -> str:
    with lock:
        return "".join(
            f'http_request_duration_seconds_bucket{{le="{str(bound).replace("inf", "+Inf")}"}} {count}\n'
            for bound, count in counts.items()
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = metrics() if self.path == "/metrics" else work()
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self) -> None:
        # The usual one looks its own name up, which can take seconds.
        self.socket.bind(self.server_address)


Server(("", 8080), Handler).serve_forever()
