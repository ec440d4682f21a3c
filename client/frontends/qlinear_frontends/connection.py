"""One model on a server, as a frontend sees it."""

import functools
import itertools
import sys
import threading
import weakref
from collections import Counter
from typing import ClassVar, NamedTuple, Self, get_args

import torch
from qlinear import Clamp, Client, Listing, Tls, _arrays, _native
from qlinear.client import Activation, Transport

# For the status line.
EXPERTS = "sets of experts"
UNMATCHED_EXPERTS = f"{EXPERTS} that no block of the server's computes"


class Formula(NamedTuple):
    activation: Activation | None = None
    clamp: Clamp | None = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.sharing = _native.SharedInputs()
        self.is_probing = False


class Connection:
    """Operators take no objects, so they find it by its `id`."""

    by_id: ClassVar[weakref.WeakValueDictionary[int, "Connection"]] = weakref.WeakValueDictionary()
    _ids = itertools.count()

    def __init__(self, client: Client, model: str, *, is_pinned: bool = False) -> None:
        self.client = client
        self.model = model
        self.is_pinned = is_pinned
        self.formulas: dict[str, Formula] = {}  # In place of the server's own, by block.
        self.thread = _PerThread()
        self.id = next(self._ids)
        self.by_id[self.id] = self

    @classmethod
    def pinned(cls, client: Client, model: str) -> Self:
        connection = cls(client.pinned(), model, is_pinned=True)
        connection.model = connection.listing.model
        return connection

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @functools.cached_property
    def listing(self) -> Listing:
        return self.client.list_layers(self.model, with_tensors=self.is_pinned)

    def gemv(self, layer: str, x: torch.Tensor) -> torch.Tensor:
        if not self.is_pinned:
            return self.client.gemv(layer, x, model=self.model)
        outputs = self.client._session.shared_gemv(
            self.thread.sharing, self.model, layer, _arrays.to_matrix(x)
        )
        y: torch.Tensor = _arrays.like(x, outputs[0])
        return y

    def announce(self, remote: Counter[str], local: Counter[str]) -> None:
        """The counts are by kind of module, and by the reason for staying."""
        if not +remote:
            raise self.nothing_is_remote(local)
        is_changed = any(layer.quantization_error for layer in self.listing.layers.values())
        place = f"{self.model!r}{', quantized there' if is_changed else ''}"
        print(f"qlinear: remote, in {place}: {_counted(remote)}; {_stays(local)}", file=sys.stderr)

    def nothing_is_remote(self, local: Counter[str]) -> ValueError:
        return ValueError(
            f"nothing is remote, with the server's model {self.model!r}; {_stays(local)}"
        )


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in (+counts).items())


def _stays(local: Counter[str]) -> str:
    return f"local: {_counted(local)}" if +local else "no product is local"


def client_from_environment() -> tuple[Client, str]:
    """With the model's name. docs/frontends.md lists the variables."""
    shards, token, tls, timeout, transport, model = _native.read_environment()
    client = Client(
        shards,
        token=token,
        tls=Tls(*tls) if tls else None,
        timeout=timeout,
        transport=get_args(Transport)[transport],
    )
    return client, model
