"""Tells whether a frontend's safetensors files are those that the server has read."""

import json
import os
from collections.abc import Iterable
from typing import Any

from qlinear import Listing, StoredTensor

_PIECE = 32


def check_files(paths: Iterable[str], listing: Listing) -> dict[str, dict[str, Any]]:
    """Returns the files' headers, by tensor. They may lack tensors that the server has."""
    headers: dict[str, dict[str, Any]] = {}
    for path in paths:
        if not path.endswith(".safetensors"):
            raise ValueError(
                f"{path} cannot be compared with the server's: it is no safetensors file"
            )
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
            header.pop("__metadata__", None)
            for name in sorted(header.keys() & listing.tensors.keys()):
                if not _is_same(file.fileno(), 8 + length, header[name], listing.tensors[name]):
                    raise another_checkpoint(listing, name)
            headers |= header
    if headers.keys().isdisjoint(listing.tensors):
        raise another_checkpoint(listing, "every tensor's name")
    return headers


def another_checkpoint(listing: Listing, what: str) -> ValueError:
    return ValueError(f"the server's model {listing.model!r} is another checkpoint: {what} differs")


def _is_same(file: int, data_start: int, entry: dict[str, Any], stored: StoredTensor) -> bool:
    if (entry["dtype"], tuple(entry["shape"])) != (stored.dtype, stored.shape):
        return False
    start, end = (data_start + offset for offset in entry["data_offsets"])
    if len(stored.sample) == end - start:
        return os.pread(file, end - start, start) == stored.sample
    pieces = len(stored.sample) // _PIECE
    part = (end - start) // pieces
    places = (start + i * part + (part - _PIECE) // 2 for i in range(pieces))
    return b"".join(os.pread(file, _PIECE, place) for place in places) == stored.sample
