"""How much of a slow judge `--sample-ahead` hides.

    python -m benchmarks.slow_judge --prompt-tokens 128 --new-tokens 32 --steps 5

A server on loopback first answers at once, which gives a step's compute, and then takes that long for each
group. The first and the last step are discarded. The flags are those of step_time.
"""

import asyncio
import sys
import tempfile
import threading
import time
from contextlib import chdir
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import fmean
from typing import Any

import grpo
from benchmarks import step_time, workload
from grpo.run.history import read_metrics


class Slow(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(float(self.path[1:]))
        self.send_response_only(204)
        self.end_headers()


def main() -> None:
    options = step_time.read(sys.argv[1:])
    if options.steps < 3:
        raise SystemExit("--steps must be 3 or more, since the first and the last are discarded.")
    config, rows = step_time.config_of(options), workload.rows(options)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Slow)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def ask(delay: float) -> None:
        connection = HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", f"/{delay}")
        connection.getresponse().close()

    def seconds(delay: float, *, ahead: bool) -> float:
        async def judge(completions: Any, completion_ids: Any, key: list[str]) -> list[float]:
            await asyncio.to_thread(ask, delay)
            return workload.Reward()(completions, completion_ids, key)

        run = grpo.train(replace(config, sample_ahead=ahead), rows, judge)
        return fmean(row["seconds"] for row in read_metrics(run / "metrics.jsonl")[1:-1])

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        compute = seconds(0, ahead=False)
        plain, ahead = (seconds(compute, ahead=ahead) for ahead in (False, True))
    print(f"\nCompute alone: {compute:.1f} s a step. With a judge that takes as long:")
    print(f"  by default      {plain:.1f} s, {plain / compute:.2f} times")
    print(f"  --sample-ahead  {ahead:.1f} s, {ahead / compute:.2f} times")


if __name__ == "__main__":
    main()
