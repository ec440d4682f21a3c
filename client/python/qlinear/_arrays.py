"""Between callers' arrays and the matrices that the native module takes and returns.

NumPy cannot hand BF16 and FP8 to C, so those travel as uint16 and uint8.
"""

import math
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_CARRIERS: dict[Any, Any] = {
    np.dtype(np.float16): None,
    np.dtype(np.float32): None,
    _BFLOAT16: np.uint16,
    np.dtype(ml_dtypes.float8_e4m3fn): np.uint8,
}
_OUTPUT_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3}
_output_type_cache: dict[Any, int] = {None: 0}


def _refuse(x: Any) -> TypeError:
    return TypeError(
        "expected a NumPy array or a PyTorch tensor of float16, bfloat16, float32 or "
        f"float8_e4m3fn, found {getattr(x, 'dtype', type(x))}"
    )


def _from_torch(x: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        raise _refuse(x)
    dtype = x.dtype
    if dtype is torch.bfloat16:
        x = x.view(torch.uint16)
    elif dtype is torch.float8_e4m3fn:
        x = x.view(torch.uint8)
    elif dtype is not torch.float16 and dtype is not torch.float32:
        raise _refuse(x)
    return _on_host(x)


def _on_host(x: Any) -> Array:
    if x.is_cuda:
        # Waits for the tensor's own stream alone.
        torch = sys.modules["torch"]
        pinned = torch.empty(x.shape, dtype=x.dtype, device="cpu", pin_memory=True)
        pinned.copy_(x.detach(), non_blocking=True)
        torch.cuda.current_stream(x.device).synchronize()
        x = pinned
    array: Array = x.numpy() if x.is_cpu and not x.requires_grad else x.numpy(force=True)
    return array


def to_matrix(x: Any) -> Array:
    """All dimensions but the last become rows."""
    if not isinstance(x, np.ndarray):
        array = _from_torch(x)
    elif x.dtype in _CARRIERS:
        array = x if (carrier := _CARRIERS[x.dtype]) is None else x.view(carrier)
    else:
        raise _refuse(x)
    if array.size == 0 or array.ndim == 0:
        raise ValueError(f"expected an input with at least one row, found shape {array.shape}")
    return np.ascontiguousarray(array if array.ndim == 2 else array.reshape(-1, array.shape[-1]))


def to_numpy(matrix: Array) -> Array:
    return matrix.view(_BFLOAT16) if matrix.dtype.kind == "u" else matrix


def like(x: Any, matrix: Array) -> Any:
    """A result with the kind, the device and the leading dimensions of its input."""
    if x.ndim != 2:
        matrix = matrix.reshape(*x.shape[:-1], -1)
    if isinstance(x, np.ndarray):
        return to_numpy(matrix)
    torch = sys.modules["torch"]
    y = torch.from_numpy(matrix)
    if matrix.dtype.kind == "u":
        y = y.view(torch.bfloat16)
    if x.is_cuda:
        return y.pin_memory().to(x.device, non_blocking=True)
    return y if x.is_cpu else y.to(x.device)


def _to_array(values: Any) -> Array:
    if hasattr(values, "is_floating_point"):
        values = _on_host(values.float() if values.is_floating_point() else values)
    return np.asarray(values)


def _row_shapes(x: Any) -> tuple[tuple[int, ...], ...]:
    """The leading dimensions that say beyond doubt which row of x a value belongs to."""
    leading = tuple(x.shape[:-1])
    rows = math.prod(leading)
    return (leading, (rows,), ()) if rows == 1 else (leading, (rows,))


def to_row_scales(x: Any, values: Any) -> Array:
    scales, shapes = _to_array(values), _row_shapes(x)
    if scales.shape not in shapes and scales.shape not in [(*shape, 1) for shape in shapes]:
        raise ValueError(f"expected row_scales of shape {shapes[0]}, found {scales.shape}")
    return scales.astype(np.float32, order="C").reshape(-1)


def to_routing(x: Any, expert_ids: Any, expert_weights: Any) -> tuple[Array | None, Array | None]:
    if expert_ids is None and expert_weights is None:
        return None, None
    if expert_ids is None or expert_weights is None:
        raise ValueError("expected both expert_ids and expert_weights, or neither")
    given, weights, shapes = _to_array(expert_ids), _to_array(expert_weights), _row_shapes(x)
    if given.shape[:-1] not in shapes or weights.shape != given.shape:
        raise ValueError(
            f"expected expert_ids and expert_weights of shape {shapes[0]} + (top-k,), "
            f"found {given.shape} and {weights.shape}"
        )
    ids = given.astype(np.int32, order="C")
    # An id must not wrap or round into another expert's.
    if given.dtype != np.int32 and not (ids == given).all():
        raise ValueError("expected expert_ids that are 32-bit integers")
    return ids.reshape(-1), weights.astype(np.float32, order="C").reshape(-1)


def output_type(dtype: Any) -> int:
    """The API's number for a NumPy or PyTorch type, or for its name."""
    if dtype not in _output_type_cache:
        name = str(dtype).removeprefix("torch.")
        name = name if name in _OUTPUT_TYPES or name != str(dtype) else np.dtype(dtype).name
        if name not in _OUTPUT_TYPES:
            raise TypeError(f"expected a dtype of float16, bfloat16 or float32, found {name}")
        _output_type_cache[dtype] = _OUTPUT_TYPES[name]
    return _output_type_cache[dtype]
