"""The Open Inference Protocol, through Triton's own client."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from conftest import MLP, SAMPLE, UP, Server
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

X = np.random.default_rng(0).normal(size=(3, 256)).astype(np.float32)


@pytest.fixture
def other(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def infer(other, name, x, datatype="FP32", input_name="x", **options):
    tensor = triton.InferInput(input_name, x.shape, datatype).set_data_from_numpy(x)
    return other.infer(f"sample/{name}", [tensor], **options)


def test_discovery(other):
    assert other.is_server_live()
    assert other.is_server_ready()
    assert other.get_server_metadata().name == "qlinear"
    names = [model.name for model in other.get_model_repository_index().models]
    assert len(names) == 4
    assert all(map(other.is_model_ready, names))
    assert not other.is_model_ready("sample/missing")
    metadata = other.get_model_metadata(f"sample/{UP}")
    config = other.get_model_config(f"sample/{UP}").config
    assert metadata.inputs[0].shape == config.input[0].dims == [-1, 256]
    assert metadata.outputs[0].shape == config.output[0].dims == [-1, 384]


@pytest.mark.parametrize(
    ("dtype", "datatype"), [("float32", "FP32"), ("float16", "FP16"), ("bfloat16", "BF16")]
)
def test_results_have_the_bits_of_the_native_api(other, client, dtype, datatype):
    x = X.astype(dtype)
    reply = infer(other, UP, x, datatype, request_id="7", parameters={"activation": "silu"})
    assert reply.get_response().id == "7"
    assert np.array_equal(reply.as_numpy("y"), client.gemv(UP, x, activation="silu"))
    assert np.array_equal(infer(other, MLP, x, datatype).as_numpy("y"), client.feed_forward(MLP, x))


def test_typed_contents(server, client):
    request = service_pb2.ModelInferRequest(model_name=f"sample/{UP}")
    request.inputs.add(name="x", datatype="FP32", shape=X.shape).contents.fp32_contents.extend(
        X.flat
    )
    with grpc.insecure_channel(server.address) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert reply.raw_output_contents[0] == client.gemv(UP, X).tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "missing"}, "NOT_FOUND"),
        ({"model_version": "2"}, "NOT_FOUND"),
        ({"input_name": "input"}, 'named "x"'),
        ({"x": X[:, :9]}, r"\[M, 256\]"),
        ({"x": X.astype(np.int32), "datatype": "INT32"}, "INT32"),
        ({"x": np.zeros((4097, 256), np.float32)}, "RESOURCE_EXHAUSTED"),
        ({"outputs": [triton.InferRequestedOutput("y", class_count=2)]}, "classification"),
        ({"parameters": {"activation": "tanh"}}, "tanh"),
        ({"parameters": {"activaton": "relu"}}, "activaton"),
    ],
)
def test_bad_requests(other, change, message):
    with pytest.raises(InferenceServerException, match=message):
        infer(other, **{"name": UP, "x": X, **change})


def test_all_but_health_needs_the_token(tmp_path):
    (tmp_path / "token").write_text("secret")
    with Server("--model", f"sample={SAMPLE}", "--token-file", tmp_path / "token") as server:
        other = triton.InferenceServerClient(server.address)
        assert other.is_server_ready()
        for call in (
            lambda: infer(other, UP, X),
            other.get_model_repository_index,
            lambda: other.get_model_config(UP),
        ):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                call()
        reply = infer(other, UP, X, headers={"authorization": "Bearer secret"})
        assert reply.as_numpy("y").shape == (3, 384)
