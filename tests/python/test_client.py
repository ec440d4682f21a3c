import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import qlinear
import torch
from conftest import CHECKPOINTS, GATE, MLP, ROOT, SAMPLE, UP, Server, relative_error
from qlinear import errors
from safetensors.numpy import load_file

X = np.random.default_rng(0).normal(size=(2, 3, 256)).astype(np.float32)


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


@pytest.fixture
def nowhere(tmp_path):
    return f"unix:{tmp_path}/nobody"


@pytest.mark.parametrize(
    ("dtype", "bound"), [("float32", 2e-5), ("float16", 1e-3), ("bfloat16", 4e-3)]
)
@pytest.mark.parametrize("view", [np.s_[:], np.s_[0], np.s_[0, 0], np.s_[:, ::2]])
def test_results_are_like_their_inputs(client, dtype, bound, view):
    weights = client.dequantize(UP).astype(np.float64)
    x = X.astype(dtype)[view]
    y = client.gemv(UP, x)
    assert y.dtype == x.dtype
    assert y.flags.writeable
    assert relative_error(y.astype(np.float64), x.astype(np.float64) @ weights.T) < bound

    tensor = client.gemv(UP, torch.tensor(X, requires_grad=True).to(getattr(torch, dtype))[view])
    assert tensor.dtype == getattr(torch, dtype)
    assert np.array_equal(tensor.float().numpy(), y.astype(np.float32))


def test_transposed_and_read_only_inputs(client):
    expected = client.gemv(UP, X[0])
    assert np.array_equal(
        client.gemv(UP, np.broadcast_to(np.asfortranarray(X[0]), (3, 256))), expected
    )
    transposed = torch.tensor(X[0].T.copy()).bfloat16().T
    assert torch.equal(client.gemv(UP, transposed), client.gemv(UP, transposed.contiguous()))


def test_several_layers_with_fp8_and_an_activation(client):
    x = X[0].astype(ml_dtypes.float8_e4m3fn)
    scales = [0.5, 2, 3]
    outputs = client.gemv([UP, GATE], x, row_scales=scales, activation="relu", dtype=torch.float32)
    for name, y in zip([UP, GATE], outputs, strict=True):
        expected = x.astype(np.float64) * np.c_[scales] @ client.dequantize(name).T
        assert relative_error(y, expected.clip(0)) < 2e-5


def test_experts():
    golden = load_file(CHECKPOINTS / "awq_moe_mixtral/block.safetensors")
    with Server("--model", CHECKPOINTS / "awq_moe_mixtral/model") as server:
        client = server.client()
        (block,) = client.list_layers().blocks
        ids, weights = golden["expert_ids"].astype(np.int64), golden["expert_weights"]
        y = client.submit_feed_forward(block, golden["x"], ids, weights, dtype=np.float32).result()
        assert relative_error(y, golden["y"]) < 1e-4
        with pytest.raises(ValueError, match="32-bit integers"):
            client.feed_forward(block, golden["x"], ids + 2**32, weights)


@pytest.mark.parametrize(
    ("x", "ids", "weights"),
    [
        ((4,), (2, 4), (2, 4)),
        ((4,), (4, 2), (2, 4)),
        ((2,), (4, 2), (4, 2)),
        ((2,), (2,), (2,)),
        ((2, 3), (3, 2, 1), (3, 2, 1)),
    ],
)
def test_routing_must_have_the_inputs_rows(client, x, ids, weights):
    for call in (client.feed_forward, client.submit_feed_forward):
        with pytest.raises(ValueError, match="of shape"):
            call(MLP, np.ones((*x, 256), "float32"), np.zeros(ids, int), np.ones(weights))


def test_row_scales_must_have_the_inputs_rows(client):
    with pytest.raises(ValueError, match=r"of shape \(2, 3\)"):
        client.gemv(UP, X.astype(ml_dtypes.float8_e4m3fn), row_scales=np.ones((3, 2)))


def test_a_pinned_client_refuses_new_weights():
    with Server("--model", f"m={SAMPLE}", "--model-root", CHECKPOINTS) as server:
        client = server.client(pin=True)
        client.gemv(UP, X)
        (old,) = client.list_models()
        assert client.load_model("gguf/model", name="m").fingerprint != old.fingerprint
        with pytest.raises(errors.FailedPrecondition, match=f"{old.fingerprint:016x}"):
            client.gemv(UP, X)


def test_futures_asyncio_and_threads_agree(server, client):
    rows = list(X.reshape(-1, 256)) * 20
    expected = np.array([client.gemv(UP, row) for row in rows])

    async def gather():
        return await asyncio.gather(*(client.submit_gemv(UP, row) for row in rows))

    assert np.array_equal(asyncio.run(gather()), expected)
    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(lambda row: client.gemv(UP, row), rows)), expected)
    assert np.array_equal(server.client().submit_gemv(UP, rows[0]).result(), expected[0])


def test_errors_are_specific(client, nowhere):
    with pytest.raises(errors.NotFound, match="no layer"):
        client.submit_gemv("missing", X).result()
    with pytest.raises(errors.InvalidArgument, match=r"\[M, 256\]"):
        client.gemv(UP, X[..., :100])
    with pytest.raises(errors.OutOfRange):
        client.feed_forward(MLP, X * 1e6, dtype="float16")
    for wrong in (
        X.astype(np.float64),
        X.astype(np.uint16),
        X.astype(">f4"),
        torch.ones(256).int(),
        [1.0],
    ):
        with pytest.raises(TypeError, match="float16"):
            client.gemv(UP, wrong)
    with pytest.raises(errors.Unavailable):
        qlinear.Client(nowhere, retry=False).gemv(UP, X)
    with pytest.raises(TimeoutError):
        qlinear.Client(nowhere).gemv(UP, X, timeout=0.05)


def test_admin_and_tokens(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    with Server("--model-root", CHECKPOINTS, "--token-file", tmp_path / "token") as server:
        with pytest.raises(errors.Unauthenticated):
            server.client().list_models()
        client = server.client(token="secret\n")
        loaded = client.load_model("gguf/model", name="m")
        assert client.list_models() == [loaded]
        assert len(client.list_layers("m").layers) == loaded.layers == 6
        client.unload_model("m")
        assert client.list_models() == []


def test_closing_ends_open_calls(nowhere):
    client = qlinear.Client(nowhere)
    future = client.submit_gemv(UP, X)
    threading.Timer(
        0.1, client.close
    ).start()  # It runs only if the waiting call lets go of the GIL.
    with pytest.raises(errors.Cancelled):
        client.gemv(UP, X)
    assert isinstance(future.exception(), errors.Cancelled)
    with pytest.raises(errors.FailedPrecondition, match="closed"):
        client.gemv(UP, X)


@pytest.mark.parametrize("call", [lambda c: c.gemv(UP, X), lambda c: c.dequantize(UP)])
def test_ctrl_c_ends_a_wait(nowhere, call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start without it.
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call(qlinear.Client(nowhere, timeout=3600))


def test_a_signal_in_a_callback_reaches_the_thread_and_loses_no_result(server):
    code = f"""
import signal, sys, numpy, qlinear
client, x = qlinear.Client(sys.argv[1]), numpy.ones(256, "float32")
expected, convert = client.gemv({UP!r}, x), qlinear.client._results
def convert_after_a_signal(*arguments):
    qlinear.client._results = convert
    signal.raise_signal(signal.SIGTERM)
    return convert(*arguments)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
for _ in range(100):
    qlinear.client._results = convert_after_a_signal
    try:
        futures = []
        futures.append(client.submit_gemv({UP!r}, x))
        futures[0].result()
        sys.exit("lost")
    except SystemExit as stop:
        assert stop.code is None
    assert all((future.result(10) == expected).all() for future in futures)
"""
    assert run_python(code, server.address).stderr == ""


def test_a_futures_timeout_holds(nowhere):
    with qlinear.Client(nowhere) as client, pytest.raises(TimeoutError):
        client.submit_gemv(UP, X, timeout=3600).result(0.05)


def test_grpc_hands_no_message_to_its_own_threads(monkeypatch):
    monkeypatch.setenv("GRPC_VERBOSITY", "debug")
    log = run_python("import qlinear; qlinear.Client()").stderr
    assert "event_engine_client:off" in log


def test_a_forked_child_raises_and_the_parent_goes_on(server):
    code = f"""
import os, sys, numpy, qlinear
client, x = qlinear.Client(sys.argv[1]), numpy.ones(256, "float32")
client.submit_gemv({UP!r}, x).result()
if os.fork() == 0:
    for attempt in (lambda: client.gemv({UP!r}, x), qlinear.Client):
        try:
            attempt()
        except qlinear.errors.FailedPrecondition as error:
            print("forked" in str(error))
    sys.exit()
print(os.wait()[1], client.gemv({UP!r}, x).shape)
"""
    assert run_python(code, server.address).stdout == "True\nTrue\n0 (384,)\n"


def test_python_exits_with_calls_open(nowhere):
    code = """
import contextlib, sys, threading, time, numpy, qlinear
client, x = qlinear.Client(sys.argv[1]), numpy.ones(1, "float32")
def wait():
    with contextlib.suppress(qlinear.Error):
        client.gemv("a", x)
client.submit_gemv("a", x)
for _ in range(3):
    threading.Thread(target=wait, daemon=True).start()
time.sleep(0.2)
"""
    assert run_python(code, nowhere).stderr == ""


@pytest.mark.parametrize(
    "work",
    ["with Client(A) as c: c.gemv(UP, x)", "Client(A).gemv(UP, x)", "Client(A).submit_gemv(UP, x)"],
)
def test_python_exits_while_daemon_threads_open_clients(server, work):
    code = f"""
import sys, threading, time, numpy
from qlinear import Client, Error
A, UP, x = sys.argv[1], {UP!r}, numpy.ones(256, "float32")
def work():
    while True:
        try:
            {work}
        except Error:
            pass
        time.sleep(0.001)
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""
    assert run_python(code, server.address).stderr == ""


def test_the_readme_lines_run():
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(code.splitlines()) < 10
    with Server("--model", SAMPLE) as server:
        assert (
            run_python(code.replace("127.0.0.1:50051", server.address)).stdout
            == "(1, 384) (1, 256)\n"
        )


def test_both_transports_give_the_same_bits(server):
    with (
        server.client(transport="grpc") as remote,
        server.client(transport="shared-memory") as near,
    ):
        kept = [near.gemv(UP, X) for _ in range(2000)]  # More than shared memory holds.
        assert np.array_equal(kept[0], kept[-1])
        assert np.array_equal(kept[0], remote.gemv(UP, X))
    with pytest.raises(ValueError, match="shared-memory"):
        server.client(transport="shm")


def test_the_generated_stubs_work_beside_the_package(server, client):
    grpc = pytest.importorskip("grpc")
    from qlinear.v1 import linear_pb2, linear_pb2_grpc

    with grpc.insecure_channel(server.address) as channel:
        reply = linear_pb2_grpc.LinearServiceStub(channel).ListLayers(
            linear_pb2.ListLayersRequest()
        )
    assert [layer.name for layer in reply.layers] == list(client.list_layers().layers)
