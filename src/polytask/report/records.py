"""What the results that users are handed have in common."""

from __future__ import annotations

import html
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import polars as pl


def plain(value: Any) -> Any:
    """As JSON holds it, with None for a number that is not finite."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def distinct_name(name: str, *taken: str) -> str:
    """Name a user's column in a table of results, whose own columns keep their names."""
    return distinct_name(f"{name} (input)", *taken) if name in taken else name


class Record(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Everything in the record, ready for JSON."""

    def to_frame(self) -> pl.DataFrame:
        """The record's main table."""
        return pl.DataFrame([self.to_dict()])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
