import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = ROOT / "build/bin"
CHART = ROOT / "deploy/helm/qlinear"
SAMPLE = ROOT / "tests/data/checkpoints/gptq_4bit_gated_mlp/model"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(attempt, seconds=120):
    """Repeats until the result is true, and nothing is refused."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except (OSError, RuntimeError):
            pass
        time.sleep(0.2)
    result = attempt()
    assert result
    return result
