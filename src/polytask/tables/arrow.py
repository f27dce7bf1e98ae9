"""Arrow's rarer types as ones that polars can compute with."""

from __future__ import annotations

import datetime as dt
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

_LENIENCE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_PERIODS = {"Y": ("M", 12, 0), "A": ("M", 12, 0), "Q": ("M", 3, 0), "M": ("M", 1, 0)}
_PERIODS |= {"W": ("D", 7, -10), "D": ("D", 1, 0), "h": ("h", 1, 0)}  # unit, step and origin


@contextmanager
def allowing_offsets() -> Iterator[None]:
    """Polars refuses a time zone such as +05:30, and has only this switch to let it through."""
    is_ours = _LENIENCE not in os.environ
    os.environ.setdefault(_LENIENCE, "1")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_LENIENCE, None)


def plain(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        stored = column.ext.storage()
        if dtype.ext_name() == "pandas.period":
            return _period_starts(stored, json.loads(dtype.ext_metadata() or "{}").get("freq", ""))
        return stored
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        zone = dt.datetime.strptime(dtype.time_zone or "", "%z").tzinfo
        moments = column.to_physical().cast(pl.Datetime(dtype.time_unit)).to_list()
        text = [m and m.replace(tzinfo=dt.UTC).astimezone(zone).isoformat() for m in moments]
        return pl.Series(column.name, text, dtype=pl.String)
    return column


def _period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    if (period := _PERIODS.get(frequency.partition("-")[0])) is None:
        return ordinals
    unit, step, origin = period
    starts = (ordinals.fill_null(0).to_numpy() * step + origin).astype(f"M8[{unit}]")
    return pl.Series(np.where(ordinals.is_null(), np.datetime64("NaT"), starts.astype("M8[us]")))
