"""Times one 4096 × 4096 call from each kind of client. usage: frontend_bench.py BIN_FOLDER"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import qlinear
import torch
from safetensors.numpy import save_file

SECONDS, ROUNDS = 0.3, 5


def median_microseconds(call):
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def measure(programs, address, transport):
    client = qlinear.Client(address, transport=transport)
    x = np.random.default_rng(0).normal(size=(1, 4096)).astype(np.float16)
    tensor, brain = torch.tensor(x), torch.tensor(x).bfloat16()
    command = [programs / "qlinear", "--server", address, "--transport", transport]
    bench = [*command, "bench", "--json", f"--seconds={SECONDS}"]
    rows = {
        "C++": lambda: json.loads(subprocess.check_output(bench))["latency_us"]["p50"],
        "NumPy": lambda: median_microseconds(lambda: client.gemv("up", x)),
        "PyTorch, F16": lambda: median_microseconds(lambda: client.gemv("up", tensor)),
        "PyTorch, BF16": lambda: median_microseconds(lambda: client.gemv("up", brain)),
        "future": lambda: median_microseconds(lambda: client.submit_gemv("up", x).result()),
    }
    rounds = [{name: row() for name, row in rows.items()} for _ in range(ROUNDS)]
    for name in rows:
        print(f"{transport:<15}{name:<16}{statistics.median(r[name] for r in rounds):8.1f} µs")


def main(programs):
    with tempfile.TemporaryDirectory() as folder:
        weights = np.random.default_rng(0).normal(size=(4096, 4096)).astype(np.float16)
        save_file({"up.weight": weights}, f"{folder}/model.safetensors")
        ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--log-format", "json"]
        command = [
            programs / "qlinear-server",
            "--model",
            folder,
            "--quantize",
            "int4-g128",
            *ports,
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
            try:
                address = next(e["grpc"] for e in map(json.loads, server.stderr) if "grpc" in e)
                qlinear.Client(address).list_layers()
                for transport in ("shared-memory", "grpc"):
                    measure(programs, address, transport)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
