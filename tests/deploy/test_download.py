import pytest
from download import choose

GGUFS = [
    "README.md",
    "m-Q4_0.gguf",
    "m-Q4_0_8_8.gguf",
    "Q8_0/m-00001-of-00002.gguf",
    "Q8_0/m-00002-of-00002.gguf",
]
SHARDS = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "config.json",
    "model.safetensors.index.json",
]
ODD_SHARDS = ["a/layers-0.safetensors", "a/outside.safetensors", "a/model.safetensors.index.json"]
BESIDE = [
    "consolidated.safetensors",
    "original/model.safetensors",
    "original/config.json",
    "m.gguf",
]


@pytest.mark.parametrize(
    ("files", "path", "wanted"),
    [
        (GGUFS, "m-Q4_0.gguf", GGUFS[1:2]),
        (GGUFS, "Q8_0/m-00002-of-00002.gguf", GGUFS[3:]),
        (GGUFS, "Q8_0/", GGUFS[3:]),
        (["m[1].gguf", "mmproj-F16.gguf"], "", ["m[1].gguf"]),
        (SHARDS + BESIDE, "", SHARDS),
        (SHARDS + BESIDE, "model.safetensors.index.json", SHARDS),
        (SHARDS + BESIDE, "original", BESIDE[1:3]),
        (SHARDS + ODD_SHARDS, "a/model.safetensors.index.json", ODD_SHARDS),
        (["consolidated.safetensors"], "", ["consolidated.safetensors"]),
    ],
)
def test_one_whole_set_of_weights_is_chosen(files, path, wanted):
    assert choose(files, path) == wanted


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        (GGUFS, "", r"several sets.*\n  Q8_0/m-00001-of-00002.gguf\n  m-Q4_0.gguf\n"),
        (GGUFS, "m-Q5_0.gguf", "no weights are at 'm-Q5_0.gguf'"),
        (["pytorch_model.bin"], "", "no .safetensors or .gguf"),
    ],
)
def test_anything_else_is_refused_with_the_choices(files, path, message):
    with pytest.raises(SystemExit, match=message):
        choose(files, path)
