import gguf
import numpy as np
import pytest
from node import ADDRESS
from stand_ins import Hub, serving

PARTS = [f"Q8_0/m-0000{part}-of-00002.gguf" for part in (1, 2)]


def write_gguf(path, dtype, **options):
    path.parent.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", **options)
    for block in range(2):
        codes = gguf.quantize(np.full((256, 2048), block + 1, np.float32), dtype)
        writer.add_tensor(f"blk.{block}.attn_q.weight", codes, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def hub(release, tmp_path):
    """The stand-in, and the values that lead to it. Only the proxy knows its name."""
    write_gguf(tmp_path / "Q8_0/m.gguf", gguf.GGMLQuantizationType.Q8_0, split_max_tensors=1)
    write_gguf(tmp_path / "m-Q4_0.gguf", gguf.GGMLQuantizationType.Q4_0)
    release.kubectl("create", "secret", "generic", "hub", "--from-literal=token=secret")
    stand_in = Hub(tmp_path, "secret")
    with serving(stand_in) as port:
        variables = {"HF_ENDPOINT": "http://hub.invalid", "HTTP_PROXY": f"http://{ADDRESS}:{port}"}
        env = [{"name": name, "value": value} for name, value in variables.items()]
        yield stand_in, {"repository": "owner/name", "tokenSecret": "hub", "env": env}


def test_download_takes_all_parts_of_one_quantization(release, hub):
    stand_in, values = hub
    release.install(model={"huggingFace": values, "path": PARTS[0]})
    assert sorted(stand_in.fetched) == PARTS
    with release.client() as client:
        y = client.gemv("blk.1.attn_q", np.ones((1, 2048), np.float32))
    assert y == pytest.approx(np.full((1, 256), 4096), rel=1e-3)


def test_refusals_fetch_nothing_and_show_in_the_pods_status(release, hub):
    stand_in, values = hub
    release.install(model={"huggingFace": values, "path": "typo"}, wait=False)
    release.await_message(PARTS[0])
    release.install(
        model={"huggingFace": values | {"sizeLimit": "1Mi"}, "path": "Q8_0"}, wait=False
    )
    release.await_message("the size limit is 1Mi")
    assert stand_in.fetched == []
