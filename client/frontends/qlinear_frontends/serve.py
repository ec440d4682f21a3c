"""qlinear-transformers: the `transformers` command, whose `serve` leaves weights to a server."""

from typing import Any

import transformers
from transformers.cli import transformers as command
from transformers.cli.serving.model_manager import ModelManager
from transformers.models.auto.modeling_auto import MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES

from qlinear_frontends.connection import client_from_environment
from qlinear_frontends.offloading import from_pretrained


def _load_model(manager: Any, name: str, *, gguf_file: str | None = None, **progress: Any) -> Any:
    if gguf_file or manager.quantization:
        raise ValueError("with qlinear the server quantizes, and GGUF files are for llama.cpp")
    path, revision = name.split("@", 1)
    source = {"revision": revision, "trust_remote_code": manager.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(path, **source)
    is_multimodal = config.model_type in MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES
    client, model = client_from_environment()
    with client:
        return from_pretrained(
            path,
            client,
            model=model,
            model_class=transformers.AutoModelForMultimodalLM if is_multimodal else None,
            attn_implementation=manager.attn_implementation,
            dtype=manager.dtype,
            device_map=manager.device,
            **source,
        )


def main() -> None:
    # `serve` has no option for another loader.
    ModelManager._load_model = _load_model  # type: ignore[assignment, method-assign]
    command.main()  # type: ignore[no-untyped-call]
