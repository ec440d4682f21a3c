"""Finds out what a module computes by running it, with weights of 1 and no biases.

A name in a config would not show a multiplier, a residual or a limit that the module's code adds.
"""

import itertools
from collections.abc import Callable, Iterator

import torch
from qlinear import Block, Clamp
from qlinear.client import Activation
from torch import Tensor, nn
from torch.nn import functional

from qlinear_frontends.connection import Formula

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
    "identity": lambda x: x,
}
# Near 0, where activations differ, and past any limit.
_POINTS = [-3.0, -2.0, -1.0, -0.3, 0.4, 1.5, 5.0, 40.0, 3000.0]


def identify(block: Block, module: nn.Module, run: Callable[[Tensor], object]) -> Formula | None:
    """`run` gives the module's result for a matrix on the CPU. None if no block computes that."""
    points = torch.tensor(_POINTS, dtype=torch.float64, device="cpu")
    x = (points / block.in_features)[:, None].repeat(1, block.in_features)
    try:
        with torch.no_grad():
            y = run(x.float())
    except (RuntimeError, TypeError, ValueError, IndexError):  # It expects something else.
        return None
    if not isinstance(y, Tensor) or y.numel() != len(x) * block.out_features:
        return None
    found = y.cpu().double().reshape(len(x), -1) / block.intermediate_features
    for formula in _candidates(block, module):
        expected = _apply(formula, points, block.gated)[:, None]
        # Sums of thousands of equal terms round in one direction. The two GELUs differ by more.
        if torch.allclose(found, expected, rtol=2e-3, atol=1e-5):
            return formula
    return None


def _candidates(block: Block, module: nn.Module) -> Iterator[Formula]:
    def numbers(word: str) -> list[float]:
        named = (v for part in module.modules() for k, v in vars(part).items() if word in k)
        return [value for value in named if isinstance(value, int | float) and 0 < value < 1e30]

    clamps = [Clamp("none"), *([block.clamp] if block.clamp else [])]
    for limit in numbers("limit") if block.gated else ():
        clamps += [Clamp("before_activation", limit), Clamp("after_activation", limit)]
        clamps += [Clamp("swiglu", limit, alpha) for alpha in numbers("alpha")]
    for clamp, activation in itertools.product(clamps, _ACTIVATIONS):
        yield Formula(None if clamp.kind == "swiglu" else activation, clamp)


def _apply(formula: Formula, x: Tensor, is_gated: bool) -> Tensor:
    """ClampKind's formulas, where the gate and the up projection are both x."""
    activation, clamp = formula
    assert clamp is not None
    limit = clamp.limit or torch.inf
    gate, up = x.clamp(max=limit), x.clamp(-limit, limit)
    if activation is None:
        return gate * torch.sigmoid(clamp.alpha * gate) * (up + 1)
    if clamp.kind == "after_activation":
        return _ACTIVATIONS[activation](x).clamp(max=limit) * up
    return _ACTIVATIONS[activation](gate) * (up if is_gated else 1)
