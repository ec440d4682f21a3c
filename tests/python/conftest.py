import json
import os
import re
import subprocess
import threading
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
import qlinear

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("QLINEAR_BIN", ROOT / "build/bin"))
CHECKPOINTS = ROOT / "tests/data/checkpoints"
SAMPLE = CHECKPOINTS / "gptq_4bit_gated_mlp/model"
MLP = "model.layers.0.mlp"
UP, GATE = f"{MLP}.up_proj", f"{MLP}.gate_proj"


class Server:
    def __init__(self, *flags, program=BIN / "qlinear-server", listen="127.0.0.1:0"):
        ports = ["--listen", listen, "--http-listen", "127.0.0.1:0"]
        command = [program, "--log-format", "json", *ports, *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        log = []
        for line in self.process.stderr:
            log.append(event := json.loads(line))
            if event["event"] == "listening":
                self.address, self.http = event["grpc"], event["http"]
            if event["event"] == "ready":
                # A full pipe would stall it.
                self.reader = threading.Thread(target=self.process.stderr.read)
                self.reader.start()
                return
        raise AssertionError(log)

    def client(self, **options):
        return qlinear.Client(self.address, **options)

    def calls(self):
        """How many have succeeded, by RPC and by transport."""
        with urllib.request.urlopen(f"http://{self.http}/metrics") as reply:
            text = reply.read().decode()
        counts = Counter()
        for labels, count in re.findall(r"^qlinear_requests_total{(.*)} (\S+)", text, re.M):
            label = dict(re.findall(r'(\w+)="(.*?)"', labels))
            rpc = label["rpc"].removeprefix("Compute.")
            if label["code"] == "OK" and rpc in ("Gemv", "FeedForward"):
                counts.update({rpc: int(count), label["transport"]: int(count)})
        return counts

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.reader.join()
        self.process.communicate()


@pytest.fixture(scope="session")
def server():
    with Server("--model", f"sample={SAMPLE}") as running:
        yield running


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    """A folder, and a client whose server loads from it."""
    root = tmp_path_factory.mktemp("models")
    with Server("--model-root", root) as running, running.client() as connected:
        yield root, connected


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def relative_error(actual, expected):
    return float((((actual - expected) ** 2).sum() / (expected**2).sum()) ** 0.5)
