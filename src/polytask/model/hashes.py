"""Hashes of rows and ids. Saved models depend on every bit of them."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Floats
from polytask.model.encoded import Encoded

Hashes = NDArray[np.uint64]


def mixed(keys: Hashes) -> Hashes:
    """Scramble 64-bit keys by Steele, Lea and Flood's SplitMix64."""
    keys = keys * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


@cache
def _multipliers(count: int) -> Hashes:
    return mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def of_numbers(values: Annotated[Floats, "rows i"]) -> Annotated[Hashes, "rows"]:
    """Hash rows of numbers at float32's precision, which survives a round trip through text."""
    bits = (values.clip(-1e30, 1e30).round(9) + 0.0).astype(np.float32).view(np.uint32)
    return mixed(bits.astype(np.uint64) @ _multipliers(values.shape[1]))


def of_ids(ids: Sequence[str]) -> Annotated[Hashes, "ids"]:
    texts = (key.encode(errors="surrogatepass") for key in ids)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")


def of_inputs(values: Annotated[Floats, "rows i"]) -> Annotated[Hashes, "rows"]:
    """Hash rows of inputs to 11 decimals, at which measurements hardly ever agree by chance."""
    bits = mixed((values.round(11) + 0.0).view(np.uint64))
    return mixed(bits @ _multipliers(values.shape[1]))


def of_times(time: Floats) -> Hashes:
    """Hash times. A row with no time gets 0."""
    return mixed((time.round(9) + 0.0).view(np.uint64))


def of_rows(encoded: Encoded) -> Annotated[Hashes, "rows"]:
    """Hash all that the model reads in a row, except its task and its weight."""
    rows = encoded.rows
    targets = np.where(rows.observed, rows.y, -1e30).T
    known = rows.offset if rows.given is None else rows.offset + rows.given
    hashes = of_numbers(np.concatenate([rows.inputs[rows.input], targets, known.T], 1))
    hashes ^= of_times(rows.time)
    for ids, code in zip(encoded.crossed, rows.crossed, strict=True):
        hashes = mixed(hashes ^ of_ids(ids)[code])
    return hashes >> np.uint64(12)
