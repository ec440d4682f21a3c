"""Tokens per second of llama-bench, through qlinear and through llama.cpp's RPC server.

docs/performance.md has the method.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import moe_model

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from conftest import Server


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Bench:
    def __init__(self, flags, folder):
        self.flags = flags
        self.model, self.slim = folder / "model.gguf", folder / "slim.gguf"
        moe_model.write(self.model, flags.blocks)

    def frontend(self, words, variables, *tests):
        command = [self.flags.llama / "llama-bench", "-fa", 0, "-o", "jsonl", *words, *tests]
        return running(command, env=os.environ | variables, stdout=subprocess.PIPE)

    def one(self, name, words, variables):
        tests = ["-p", self.flags.prompt, "-n", 64, "-r", 3]
        with self.frontend(words, variables, *tests) as process:
            prompt, decode = (json.loads(line)["avg_ts"] for line in process.stdout)
        print(f"{name:<48} {decode:8.1f} {prompt:8.0f}", flush=True)

    def many(self, name, frontends):
        """Each repeats a test, and only those count that began once all were under way."""
        tests = ["-p", 0, "-n", ",".join(["32"] * 2000), "-r", 1]
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(frontends)) as threads:
            processes = [stack.enter_context(self.frontend(*each, *tests)) for each in frontends]
            start = []

            def rate(process):
                process.stdout.readline()
                start.append(time.monotonic())
                rates = []
                while len(start) < len(processes):
                    process.stdout.readline()
                while time.monotonic() < start[-1] + self.flags.seconds or not rates:
                    rates.append(json.loads(process.stdout.readline())["avg_ts"])
                # It goes on working, so that the others' last tests meet the same load.
                return len(rates) / sum(1 / each for each in rates)

            print(f"{name:<48} {sum(threads.map(rate, processes)):8.1f}", flush=True)

    @contextlib.contextmanager
    def rpc_server(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [self.flags.llama / "ggml-rpc-server", "-H", "127.0.0.1", "-p", port]
        with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield ["-m", self.model, "-rpc", f"127.0.0.1:{port}", "-dev", "RPC0", "-ngl", 99]

    def run_rpc(self):
        threads, copies = self.flags.threads, self.flags.copies
        # The GPU is for the servers alone.
        hidden = {"CUDA_VISIBLE_DEVICES": ""}
        with self.rpc_server() as words:
            self.one(f"RPC server, {threads} threads", [*words, "-nkvo", 1, "-t", threads], hidden)
        with contextlib.ExitStack() as stack:
            servers = [stack.enter_context(self.rpc_server()) for _ in range(copies)]
            name = f"{copies} RPC servers, each with a whole model"
            self.many(name, [([*words, "-t", 1], hidden) for words in servers])

    def run_qlinear(self):
        build, threads, count = self.flags.build, self.flags.threads, self.flags.frontends
        with Server("--model", self.model, program=build / "bin/qlinear-server") as server:
            slim = [
                build / "bin/qlinear",
                "--server",
                server.address,
                "slim",
                self.model,
                self.slim,
            ]
            subprocess.run(slim, check=True, stdout=subprocess.DEVNULL)

            def setting(threads, transport="auto", plugin="qlinear"):
                return ["-m", self.slim, "-ot", ".=QLINEAR", "-t", threads], {
                    "CUDA_VISIBLE_DEVICES": "",
                    "GGML_BACKEND_PATH": str(build / f"lib/libggml-{plugin}.so"),
                    "QLINEAR_SERVER": server.address,
                    "QLINEAR_TRANSPORT": transport,
                }

            for transport in ("shared-memory", "grpc"):
                self.one(f"qlinear, {threads} threads, {transport}", *setting(threads, transport))
            for each in (threads, 1):
                self.one(
                    f"Calls that cost nothing, {each} threads", *setting(each, plugin="free-calls")
                )
            self.many(f"qlinear, {count} frontends of one thread", [setting(1)] * count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="qlinear's, with the plugins for that llama.cpp")
    parser.add_argument("llama", type=Path, help="the folder of llama-bench and ggml-rpc-server")
    sizes = {"blocks": 48, "prompt": 512, "threads": 4, "frontends": 12, "copies": 4, "seconds": 10}
    for flag, default in sizes.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(parser.parse_args(), Path(scratch))
        print(f"{'Tokens per second':<48} {'decode':>8} {'prompt':>8}")
        bench.run_qlinear()
        bench.run_rpc()
