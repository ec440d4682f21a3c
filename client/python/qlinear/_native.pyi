from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# The model, the input, its row scales, the activation, the output's type and the timeout.
Common: TypeAlias = tuple[str, Array, Array | None, int, int, float | None]
Done: TypeAlias = Callable[[list[Array] | Exception], None]

# The shards, the token, TLS, the timeout, the transport and the model.
def read_environment() -> tuple[list[str], str, tuple[str, str, str] | None, float, int, str]: ...

class SharedInputs: ...

class Session:
    def __init__(
        self,
        shards: Sequence[str],
        token: str,
        tls: tuple[str, str, str] | None,
        timeout: float,
        retry: bool,
        pin: bool,
        transport: int,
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
        clamp: tuple[int, float, float],
        common: Common,
        done: Done | None,
        /,
    ) -> list[Array]: ...
    def await_callback(self) -> bool: ...
    def shared_gemv(
        self, sharing: SharedInputs, model: str, layer: str, x: Array, /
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
    def list_layers(self, model: str, with_tensors: bool, /) -> dict[str, Any]: ...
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
