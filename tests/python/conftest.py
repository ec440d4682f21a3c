import json
import os
import subprocess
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
    def __init__(self, *flags, program=BIN / "qlinear-server"):
        ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        command = [program, "--log-format", "json", *ports, *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        log = []
        for line in self.process.stderr:
            log.append(event := json.loads(line))
            if event["event"] == "listening":
                self.address, self.http = event["grpc"], event["http"]
            if event["event"] == "ready":
                return
        raise AssertionError(log)

    def client(self, **options):
        return qlinear.Client(self.address, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(scope="session")
def server():
    with Server("--model", f"sample={SAMPLE}") as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def relative_error(actual, expected):
    return float((((actual - expected) ** 2).sum() / (expected**2).sum()) ** 0.5)
