"""Frontends as programs that answer HTTP."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from conftest import BIN
from huggingface_hub import snapshot_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_BIN = os.environ.get("QLINEAR_LLAMA_BIN", BIN.parent / "llama/bin")
PLUGIN = os.environ.get("QLINEAR_PLUGIN", BIN.parent / "lib/libggml-qlinear.so")


class ExitedError(Exception):
    """With all that the program printed."""


class Frontend:
    def __init__(self, command, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(self.port)],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdout=self.output,
            stderr=self.output,
        )

    def __enter__(self):
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{self.port}/health").close()
                return self
            except OSError:
                time.sleep(0.03)
        log = self.log()
        self.__exit__()
        raise ExitedError(log)

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()
        self.output.close()

    def log(self):
        return os.pread(self.output.fileno(), 1 << 24, 0).decode(errors="replace")

    def post(self, path, **body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            with urllib.request.urlopen(request, timeout=600) as reply:
                return json.load(reply)
        except OSError as error:
            error.add_note(self.log())
            raise


def smollm2_folder():
    return Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"]))
