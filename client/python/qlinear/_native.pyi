from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# The model, the input, its row scales, the activation, the output's type and the timeout.
Common: TypeAlias = tuple[str, Array, Array | None, int, int, float | None]
Done: TypeAlias = Callable[[list[Array] | Exception], None]

class Session:
    def __init__(
        self,
        shards: Sequence[str],
        token: str,
        tls: tuple[str, str, str] | None,
        timeout: float,
        retry: bool,
        pin: bool,
        /,
    ) -> None: ...
    def close(self) -> None: ...
    # With `done`, these two return nothing, at once.
    def gemv(self, layers: Sequence[str], common: Common, done: Done | None, /) -> list[Array]: ...
    def feed_forward(
        self,
        block: str,
        expert_ids: Array | None,
        expert_weights: Array | None,
        common: Common,
        done: Done | None,
        /,
    ) -> list[Array]: ...
    def dequantize(
        self,
        model: str,
        layer: str,
        dtype: int,
        first_row: int,
        row_count: int,
        timeout: float | None,
        /,
    ) -> Array: ...
    def list_layers(self, model: str, /) -> dict[str, Any]: ...
    def list_models(self) -> dict[str, Any]: ...
    def load_model(
        self,
        path: str,
        name: str,
        layers: str,
        quantize: str,
        keep_dense: str | None,
        timeout: float | None,
        /,
    ) -> dict[str, Any]: ...
    def unload_model(self, name: str, /) -> None: ...
