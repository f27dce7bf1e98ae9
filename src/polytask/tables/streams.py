"""Tables too large to hold at once: read in chunks, or dealt into shards of whole tasks."""

from __future__ import annotations

import io
import math
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import PolytaskError
from polytask.tables.arrow import allowing_offsets, plain
from polytask.tables.drafts import Scratch
from polytask.tables.table import Spelling, Table

SHARD_ROWS = 250_000
_ROW, _SHARD = "\x1frow", "\x1fshard"

Index = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Stream:
    """A Parquet file or a lazy frame with more rows than one shard holds."""

    frame: pl.LazyFrame
    n_rows: int
    source: str
    spelling: Spelling = field(default_factory=Spelling)
    kept: pl.Expr = field(default_factory=lambda: pl.lit(True))  # applied chunk by chunk
    copy: Scratch | None = None

    @classmethod
    def open(cls, data: Any) -> Stream | None:
        if isinstance(data, Stream):
            return data
        if isinstance(data, pl.LazyFrame):
            frame, source = data, "X"
        elif isinstance(data, str | os.PathLike) and _is_parquet(Path(data).expanduser()):
            frame, source = pl.scan_parquet(Path(data), glob=False), str(data)
        else:
            return None
        with _reading(source):
            n_rows = frame.select(pl.len()).collect().item()
            if n_rows <= SHARD_ROWS:
                return None
            copy = None
            if frame is data:  # a query may order its rows anew in every run, so it runs once
                frame.sink_parquet((copy := Scratch()).path / "rows")
                frame = pl.scan_parquet(copy.path / "rows", glob=False)
        return cls(frame.with_row_index(_ROW, 1), n_rows, source, copy=copy)

    @cached_property
    def sample(self) -> Table:
        """Rows from all over, which settle what a column holds and how it is spelt."""
        chosen = pl.col(_ROW).hash(0) % math.ceil(self.n_rows / SHARD_ROWS) == 0
        with _reading(self.source):
            return self._alone(self.frame.filter(chosen).collect(engine="streaming"))

    def select(self, names: Sequence[str]) -> Stream:
        return replace(self, frame=self.frame.select(_ROW, *names))

    def part(self, task: Sequence[str], index: int, count: int) -> Stream:
        """One of `count` parts, which hold whole tasks."""
        own = self._sizes(task)[_SHARD].gather_every(count, index)
        if own.is_empty():
            raise PolytaskError(f"{self.source} has fewer tasks than there are ranks.")
        return replace(self, kept=self._key(task).is_in(own.implode()))

    def chunks(self) -> Iterator[Table]:
        return map(self._table, self._frames())

    @contextmanager
    def shards(self, deal: Callable[[Table], Index]) -> Iterator[dict[int, Callable[[], Table]]]:
        """Copy the rows to a temporary file, and yield a loader for each shard that has any."""
        places: dict[int, list[tuple[int, int]]] = defaultdict(list)
        with tempfile.TemporaryFile() as file, allowing_offsets():
            for frame in self._frames():
                dealt = frame.with_columns(pl.Series(_SHARD, deal(self._table(frame)))).filter(
                    pl.col(_SHARD) >= 0
                )
                for (shard,), part in dealt.partition_by(
                    _SHARD, as_dict=True, include_key=False
                ).items():
                    places[shard].append(_spill(part, file))
            lock = threading.Lock()
            yield {
                shard: partial(self._load, file, lock, places[shard]) for shard in sorted(places)
            }

    def _key(self, task: Sequence[str]) -> pl.Expr:
        with _reading(self.source):
            schema = self.frame.collect_schema()
        parts = [_as_text(pl.col(name), schema[name]) for name in task] or [pl.lit("")]
        return pl.concat_str(parts, separator="\x1f").fill_null("").alias(_SHARD)

    def _sizes(self, task: Sequence[str]) -> pl.DataFrame:
        with _reading(self.source):
            counts = (
                self.frame.filter(self.kept).group_by(self._key(task)).agg(pl.len().cast(pl.Int64))
            )
            return counts.sort(_SHARD).collect(engine="streaming")

    def _frames(self) -> Iterator[pl.DataFrame]:
        with _reading(self.source):
            for start in range(0, self.n_rows, SHARD_ROWS):
                if len(frame := self.frame.slice(start, SHARD_ROWS).collect().filter(self.kept)):
                    yield frame

    def _load(self, file: IO[bytes], lock: threading.Lock, places: list[tuple[int, int]]) -> Table:
        parts = []
        for start, length in places:
            with lock:
                file.seek(start)
                blob = file.read(length)
            parts.append(pl.read_ipc_stream(blob))
        return self._table(pl.concat(parts, rechunk=True))

    def _table(self, frame: pl.DataFrame) -> Table:
        return self._alone(frame).spelt_like(self.sample)

    def _alone(self, frame: pl.DataFrame) -> Table:
        numbers, frame = frame[_ROW].to_numpy().astype(np.intp), frame.drop(_ROW)
        names = tuple(frame.columns)
        return Table(
            names,
            len(frame),
            lambda i: plain(frame.to_series(i)),
            True,
            self.source,
            numbers,
            self.spelling,
        )


def _as_text(column: pl.Expr, dtype: object) -> pl.Expr:
    if isinstance(dtype, pl.BaseExtension):
        return _as_text(column.ext.storage(), dtype.ext_storage())
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.cast(pl.String).str.strip_chars().str.normalize("NFC")


def _is_parquet(path: Path) -> bool:
    """Anything unreadable is left to the ordinary reader, which says why."""
    if not path.is_file() or not os.access(path, os.R_OK) or path.stat().st_size < 12:
        return False
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"


def _spill(frame: pl.DataFrame, file: IO[bytes]) -> tuple[int, int]:
    frame.write_ipc_stream(buffer := io.BytesIO(), compression="lz4")
    try:
        return file.tell(), file.write(buffer.getbuffer())
    except OSError as error:
        raise PolytaskError(
            f"Cannot keep a copy of the rows in {tempfile.gettempdir()}: {error.strerror}. Set "
            "TMPDIR to a folder with more room."
        ) from None


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        with allowing_offsets():
            yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise PolytaskError(
            f"Cannot read {source}; it may be damaged or cut short ({error})."
        ) from None
