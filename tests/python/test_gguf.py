"""Random blocks of each GGUF type, against the gguf package's dequantizer."""

import numpy as np
import pytest
from conftest import relative_error

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType
ROWS, COLUMNS = 40, 768
TYPES = """Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4 TQ1_0 TQ2_0
    IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S"""


def random_blocks(kind):
    """Of any bits, but for those whose scales are extreme."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * COLUMNS // values
    blocks = np.random.default_rng(kind.value).integers(0, 256, (40 * count, size), np.uint8)
    if kind == Type.NVFP4:
        blocks[:, :4] &= 127  # Its scales have no sign.
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    return blocks[(largest > 1) & (largest < 4096)][:count].reshape(ROWS, -1)


def serve(loader, kind, data, **vectors):
    root, client = loader
    writer = gguf.GGUFWriter(root / "model.gguf", "llama")
    writer.add_tensor("layer.weight", data, raw_dtype=kind)
    for suffix, values in vectors.items():
        writer.add_tensor(f"layer.{suffix}", np.float32(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    client.load_model("model.gguf")
    return client


@pytest.mark.parametrize("name", TYPES.split())
def test_each_type_has_the_weights_of_its_own_dequantizer(loader, name):
    data = random_blocks(Type[name])
    expected = gguf.dequantize(data, Type[name]).astype(np.float64)
    client = serve(loader, Type[name], data)
    np.testing.assert_array_equal(client.dequantize("layer"), expected)
    x = np.random.default_rng(0).standard_normal((3, COLUMNS), np.float32)
    assert relative_error(client.gemv("layer", x), x @ expected.T) < 2e-5


def test_a_scale_beside_the_blocks_multiplies_them(loader):
    data = random_blocks(Type.NVFP4)
    client = serve(loader, Type.NVFP4, data, scale=[0.25], input_scale=[3])
    np.testing.assert_array_equal(client.dequantize("layer"), gguf.dequantize(data, Type.NVFP4) / 4)
