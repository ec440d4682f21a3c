"""qlinear in transformers and in vLLM. Programs use it through qlinear.torch."""


def register_with_vllm() -> None:
    """The entry point that each of vLLM's processes calls."""
    import qlinear_frontends.vllm_loader  # noqa: F401
