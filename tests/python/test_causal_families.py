"""A tiny model of every causal family of transformers: remote, against the same one run locally."""

import pytest
import qlinear.torch
import torch
import transformers
from conftest import relative_error

if not transformers.__version__.startswith("5.21."):
    pytest.skip("the families are those of the pinned transformers", allow_module_level=True)

import tiny_models

FAMILIES = set(tiny_models.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
# These do not run from token ids alone, or not at a tiny size.
UNTESTED = {"blt", "cohere_compass_text", "gemma3n", "musicgen", "musicgen_melody", "xlstm"}
UNTESTED |= {"gemma4_assistant", "gemma4_unified_assistant"}
# Theirs are not the usual weighted sum; in Inkling, only the shared ones.
WITH_LOCAL_EXPERTS = {"inkling_text", "jetmoe", "llama4", "llama4_text"}


@pytest.mark.parametrize("family", sorted(FAMILIES - UNTESTED))
@torch.no_grad()
def test_the_logits_are_the_local_models(loader, family):
    root, client = loader
    built = tiny_models.build_causal(family)
    built.save_pretrained(root / family)
    model_class = type(built) if family in ("emu3", "mllama") else None  # Saved without a wrapper.
    client.load_model(family, name="tiny")
    local = (model_class or transformers.AutoModelForCausalLM).from_pretrained(root / family)
    remote = qlinear.torch.from_pretrained(root / family, client, model_class=model_class)
    prompt = torch.arange(2, 14)[None]
    logits = (model(prompt, use_cache=False).logits for model in (remote, local))
    assert relative_error(*logits) < 1e-4

    experts = [name for name, part in local.named_modules() if tiny_models.is_routed(part)]
    kinds = {
        isinstance(remote.get_submodule(name), qlinear.torch.RemoteExperts) for name in experts
    }
    assert (False in kinds) == (family in WITH_LOCAL_EXPERTS)


@pytest.mark.parametrize("family", ["gemma3", "llama4", "qwen3_5", "qwen3_5_moe"])
@pytest.mark.parametrize("auto", ["AutoModelForCausalLM", "AutoModelForMultimodalLM"])
@torch.no_grad()
def test_a_multimodal_checkpoint_gives_the_local_logits(loader, family, auto):
    root, client = loader
    folder, model_class = root / f"{family}_{auto}", getattr(transformers, auto)
    tiny_models.build_causal(family, transformers.AutoModelForMultimodalLM).save_pretrained(folder)
    client.load_model(folder.name, name="tiny")
    remote = qlinear.torch.from_pretrained(folder, client, model_class=model_class)
    assert any(isinstance(part, qlinear.torch.RemoteMLP) for part in remote.modules())
    prompt = torch.arange(2, 14)[None]
    logits = (model(prompt).logits for model in (remote, model_class.from_pretrained(folder)))
    assert relative_error(*logits) < 1e-4
