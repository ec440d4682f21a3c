"""vLLM's wheel is compiled for CUDA alone. These stand in for the CPU operators that it lacks."""

import functools

import torch
from torch.nn.functional import scaled_dot_product_attention

# A cache is [pages, heads, positions in a page, values].


def remember(keys, values, key_cache, value_cache, slots, *unused, **options):
    page = key_cache.shape[2]
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            key_cache[slot // page, :, slot % page] = keys[token]
            value_cache[slot // page, :, slot % page] = values[token]


def attend(*, query, output, query_start_loc, seq_lens, block_table, scale, **caches):
    for request, length in enumerate(seq_lens.tolist()):
        rows = slice(*query_start_loc[request : request + 2].tolist())
        positions = torch.arange(length)
        page = caches["key_cache"].shape[2]
        pages = block_table[request, positions // page].long()
        keys, values = (
            caches[name][pages, :, positions % page].swapaxes(0, 1)
            for name in ("key_cache", "value_cache")
        )
        queries = query[rows].swapaxes(0, 1)
        is_visible = positions <= positions[-queries.shape[1] :, None]
        output[rows] = scaled_dot_product_attention(
            queries, keys, values, is_visible, scale=scale, enable_gqa=True
        ).swapaxes(0, 1)


def route(weights, ids, positions, logits, renormalize=False, *unused, **options):
    best = torch.topk(torch.softmax(logits.float(), dim=-1), ids.shape[-1])
    ids[:] = best.indices
    weights[:] = best.values / (best.values.sum(-1, keepdim=True) if renormalize else 1)


@functools.cache
def register():
    torch.library.define("_C::init_cpu_memory_env", "(int[] nodes) -> ()")
    torch.library.impl("_C::init_cpu_memory_env", "default", lambda nodes: None)

    from vllm import _cpu_ops, _custom_ops
    from vllm.v1.attention.backends import cpu_attn

    _cpu_ops.cpu_attn_reshape_and_cache = remember
    _cpu_ops.cpu_attention_with_kv_cache = attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **options: None
    _custom_ops.topk_softmax = route
    cpu_attn._get_attn_isa = lambda *arguments, **options: "vec"
