import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from processes import eventually
from release import CLAIM, calls_of, mounts
from safetensors.numpy import save_file

LAYER = "model.layers.0.self_attn.q_proj"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 256)).astype(np.float32)
VERSIONS = {name: RANDOM.normal(size=(512, 256)).astype(np.float16) for name in ("old", "new")}


@pytest.fixture(autouse=True)
def _both_versions(release):
    """Beforehand, since fsGroup does not reach files that come once the node has mounted them."""
    for version, weights in VERSIONS.items():
        (folder := release.weights / version).mkdir()
        save_file({f"{LAYER}.weight": weights}, folder / "model.safetensors")
        (folder / "model.safetensors").chmod(0o600)


def serve(release, version, **values):
    release.install(model={"volume": CLAIM, "path": version, "quantize": "int8"}, **values)


def version_of(y):
    for name, weights in VERSIONS.items():
        if np.allclose(y, X.astype(np.float64) @ weights.T, atol=1):
            return name
    return "mixed"


@contextmanager
def load(release):
    """Yields the version of each answer so far. A call that fails, fails the test."""
    answers, done = [], Event()

    def call(client):
        while not done.wait(0.001):
            answers.append(version_of(client.gemv(LAYER, X)))

    with release.client() as client, ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call, client)
        try:
            eventually(lambda: answers or calling.done())
            yield answers
        finally:
            done.set()
            calling.result()
    print(len(answers), "calls")


def test_shards_answer_through_dns_with_the_token_and_tls(release):
    serve(release, "old", shards=2, replicas=2)
    token, ca = "--token-file=/token/token", "--tls-ca=/ca/ca.crt"

    def verify(name, *flags):
        shards = [f"--shard={service}" for service in release.services]
        command = ["qlinear", *shards, *flags, "verify"]
        return release.run_pod(name, {"command": command, "volumeMounts": mounts("token", "ca")})

    succeeded, output = verify("trusted", token, ca)
    assert succeeded
    assert "agrees" in output
    assert "UNAUTHENTICATED" in verify("no-token", ca)[1]
    assert "UNAVAILABLE" in verify("no-tls", token)[1]
    with load(release):
        assert eventually(lambda: sum(calls_of(pod) > 100 for pod in release.pods()) == 4)


def test_upgrade_under_load_loses_no_call_and_mixes_no_versions(release):
    serve(release, "old", shards=2, replicas=2)
    with load(release) as answers:
        serve(release, "new", shards=2, replicas=2)
        eventually(lambda: len(release.pods()) == 4 and answers[-1] == "new")
        time.sleep(3)
    assert [version for version, _ in groupby(answers)] == ["old", "new"]


def test_frozen_server_is_restarted(release):
    serve(release, "old", replicas=2)
    pod = release.pods()[0]
    container = pod["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
    process = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container, "init.pid")
    with load(release) as answers:
        os.kill(int(process.read_text()), signal.SIGSTOP)
        restarts = "status.containerStatuses[0].restartCount"
        eventually(lambda: release.field(pod["metadata"]["name"], restarts) == "1")
        eventually(lambda: calls_of(pod) > 100)
    assert set(answers) == {"old"}


def test_unreadable_weights_are_explained_in_the_pods_status(release):
    serve(release, "old", podSecurityContext={"fsGroup": None}, wait=False)
    release.await_message("user 65532 cannot read it, since user 0 owns it with mode 0600")


def test_driver_is_looked_for_where_gke_mounts_it(release):
    serve(release, "old")
    container = {
        "args": ["--device=cuda", "--model=/weights/old"],
        "env": [{"name": "LD_DEBUG", "value": "libs"}],
        "volumeMounts": [
            *mounts("weights"),
            {"name": "gke", "mountPath": "/usr/local/nvidia/lib64"},
        ],
    }
    _, output = release.run_pod("gpu", container, {"name": "gke", "emptyDir": {}})
    assert "trying file=/usr/local/nvidia/lib64/libcuda.so.1" in output
