from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import math
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import astuple, dataclass, fields
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from numpy.typing import ArrayLike

from qlinear import _arrays, _native
from qlinear._arrays import Array
from qlinear.listing import Block, Clamp, Layer, Listing, Model, StoredTensor

if TYPE_CHECKING:
    import torch

    Values: TypeAlias = ArrayLike | torch.Tensor

Activation: TypeAlias = Literal[
    "identity", "relu", "gelu", "gelu_tanh", "silu", "quick_gelu", "relu2"
]
Transport: TypeAlias = Literal["auto", "grpc", "shared-memory"]
T = TypeVar("T")
X = TypeVar("X", bound="Array | torch.Tensor")

# In the order of the protos' enums.
_ACTIVATIONS = {name: number for number, name in enumerate((None, *get_args(Activation)))}
_CLAMPS: list[Any] = [None, "none", "before_activation", "after_activation", "swiglu"]


class Options(TypedDict, total=False):
    model: str
    """Needed where the server has several."""
    activation: Activation | None
    """Applied after the bias. For a block, it replaces the model's own."""
    dtype: object
    """The output's. By default the input's, or float16 for FP8."""
    row_scales: Values | None
    """For FP8 input: a factor for each row."""
    timeout: float | None
    """In seconds. It replaces the client's."""


@dataclass(frozen=True)
class Tls:
    """All in PEM. Without root certificates, the system's are trusted."""

    root_certificates: str = ""
    certificate: str = ""
    key: str = ""


class Future(concurrent.futures.Future[T]):
    """A call that has started. It can also be awaited."""

    def __init__(self, session: _native.Session) -> None:
        super().__init__()
        self._session = session
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self.done() and time.monotonic() < deadline and self._session.await_callback():
            pass
        return super().result(None if timeout is None else deadline - time.monotonic())

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()


class Client:
    """A thread-safe connection. It retries while the server is away, until a call's timeout.

    A list of addresses names a model's shards. Each may name replicas, by DNS or with commas.
    The client keeps to one version of a model while any replica has it, or with `pin` for life.
    Its calls to a server on this machine go through shared memory, unless `transport` is "grpc".

    An input is a NumPy array or a PyTorch tensor of [..., K]. Its result is of the same kind, on
    the same device. A call releases the GIL while it waits.
    """

    def __init__(
        self,
        address: str | Sequence[str] = "127.0.0.1:50051",
        *,
        token: str = "",
        tls: Tls | None = None,
        timeout: float = 60,
        retry: bool = True,
        pin: bool = False,
        transport: Transport = "auto",
    ) -> None:
        transports = get_args(Transport)
        if transport not in transports:
            raise ValueError(f"expected a transport of {list(transports)}, found {transport!r}")
        self._pinned_twin = functools.partial(
            Client,
            address,
            token=token,
            tls=tls,
            timeout=timeout,
            retry=retry,
            pin=True,
            transport=transport,
        )
        self._session = _native.Session(
            _listed(address),
            token.strip(),
            astuple(tls) if tls else None,
            timeout,
            retry,
            pin,
            transports.index(transport),
        )

    def pinned(self) -> Client:
        """A new client with these settings, which keeps for life to the versions that it finds."""
        return self._pinned_twin()

    def close(self) -> None:
        """Open calls raise Cancelled."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of a model share its connection."""
        return self

    @overload
    def gemv(self, layers: str, x: X, **options: Unpack[Options]) -> X: ...
    @overload
    def gemv(
        self, layers: list[str] | tuple[str, ...], x: X, **options: Unpack[Options]
    ) -> list[X]: ...
    def gemv(self, layers: str | Sequence[str], x: X, **options: Unpack[Options]) -> Any:
        """activation(x @ W.T + bias) for one layer, or for several that share the input."""
        return _results(layers, x, self._session.gemv(_listed(layers), _common(x, **options), None))

    def feed_forward(
        self,
        block: str,
        x: X,
        expert_ids: Values | None = None,
        expert_weights: Values | None = None,
        *,
        clamp: Clamp | None = None,
        **options: Unpack[Options],
    ) -> X:
        """A whole MLP or, given [..., top-k] ids and weights, the weighted sum of experts."""
        common = _common(x, **options)
        ids, weights = _arrays.to_routing(x, expert_ids, expert_weights)
        outputs = self._session.feed_forward(block, ids, weights, _clamp(clamp), common, None)
        y: X = _results(block, x, outputs)
        return y

    @overload
    def submit_gemv(self, layers: str, x: X, **options: Unpack[Options]) -> Future[X]: ...
    @overload
    def submit_gemv(
        self, layers: list[str] | tuple[str, ...], x: X, **options: Unpack[Options]
    ) -> Future[list[X]]: ...
    def submit_gemv(self, layers: str | Sequence[str], x: X, **options: Unpack[Options]) -> Any:
        """As gemv, but it returns at once. `x` has then been copied."""
        future, done = self._promise(layers, x)
        self._session.gemv(_listed(layers), _common(x, **options), done)
        return future

    def submit_feed_forward(
        self,
        block: str,
        x: X,
        expert_ids: Values | None = None,
        expert_weights: Values | None = None,
        *,
        clamp: Clamp | None = None,
        **options: Unpack[Options],
    ) -> Future[X]:
        """As feed_forward, but it returns at once."""
        common = _common(x, **options)
        ids, weights = _arrays.to_routing(x, expert_ids, expert_weights)
        future, done = self._promise(block, x)
        self._session.feed_forward(block, ids, weights, _clamp(clamp), common, done)
        return future

    def dequantize(
        self,
        layer: str,
        *,
        model: str = "",
        dtype: object = None,
        first_row: int = 0,
        row_count: int = 0,
        timeout: float | None = None,
    ) -> Array:
        """Rows of W, [N, K], by default all of them in float32."""
        wire_type = _arrays.output_type(dtype)
        return _arrays.to_numpy(
            self._session.dequantize(model, layer, wire_type, first_row, row_count, timeout)
        )

    def list_layers(self, model: str = "", *, with_tensors: bool = False) -> Listing:
        reply = self._session.list_layers(model, with_tensors)
        layers = {layer["name"]: _record(Layer, layer) for layer in reply["layers"]}
        blocks = {block["name"]: _block(block) for block in reply["blocks"]}
        tensors = {tensor["name"]: _record(StoredTensor, tensor) for tensor in reply["tensors"]}
        return Listing(reply["model"], reply["device"], layers, blocks, tensors)

    def list_models(self) -> list[Model]:
        return [_record(Model, model) for model in self._session.list_models()["models"]]

    def load_model(
        self,
        path: str,
        *,
        name: str = "",
        layers: str = "",
        quantize: str = "",
        keep_dense: str | None = None,
        timeout: float = 3600,
    ) -> Model:
        """Loads a path under the server's --model-root, in place of any model of the same name."""
        return _record(
            Model, self._session.load_model(path, name, layers, quantize, keep_dense, timeout)
        )

    def unload_model(self, name: str) -> None:
        self._session.unload_model(name)

    def _promise(self, names: str | Sequence[str], x: object) -> tuple[Future[Any], _native.Done]:
        future: Future[Any] = Future(self._session)

        def done(outcome: list[Array] | Exception, _keep_open: Client = self) -> None:
            if future.done():  # It is called again after a signal.
                return
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                future.set_result(_results(names, x, outcome))
            except Exception as error:
                future.set_exception(error)

        return future, done


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return (names,) if isinstance(names, str) else names


def _common(
    x: object,
    model: str = "",
    activation: Activation | None = None,
    dtype: object = None,
    row_scales: Values | None = None,
    timeout: float | None = None,
) -> _native.Common:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"expected an activation of {list(_ACTIVATIONS)}, found {activation!r}")
    return (
        model,
        _arrays.to_matrix(x),
        None if row_scales is None else _arrays.to_row_scales(x, row_scales),
        _ACTIVATIONS[activation],
        _arrays.output_type(dtype),
        timeout,
    )


def _results(names: str | Sequence[str], x: object, outputs: list[Array]) -> Any:
    if isinstance(names, str):
        return _arrays.like(x, outputs[0])
    return [_arrays.like(x, output) for output in outputs]


def _record(kind: Callable[..., T], message: dict[str, Any]) -> T:
    values = (message[field.name] for field in fields(kind))  # type: ignore[arg-type]
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))


def _clamp(clamp: Clamp | None) -> tuple[int, float, float]:
    if clamp is None:
        return 0, 0, 0
    if clamp.kind not in _CLAMPS[1:]:
        raise ValueError(f"expected a clamp of {_CLAMPS[1:]}, found {clamp.kind!r}")
    return _CLAMPS.index(clamp.kind), clamp.limit, clamp.alpha


def _block(info: dict[str, Any]) -> Block:
    kind, limit, alpha = (info["clamp"][key] for key in ("kind", "limit", "alpha"))
    return _record(Block, {**info, "clamp": Clamp(_CLAMPS[kind], limit, alpha) if kind else None})
