"""What every experiment needs: sweeps that resume, and a folder for the results."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from joblib import delayed
from matplotlib.figure import Figure

from polytask import workers
from polytask.report.progress import progress_bar
from polytask.report.records import plain
from polytask.report.style import png
from polytask.tables.writing import write_table, write_whole

Row = dict[str, Any]


class Claim(NamedTuple):
    paper: str
    measured: str
    reproduced: bool


def grid(**axes: Sequence[Any]) -> list[Row]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def mean(table: pl.DataFrame, column: str, **where: Any) -> float:
    values = (table.filter(**where) if where else table)[column].drop_nulls().to_numpy()
    return float(values.mean()) if len(values) else np.nan


@dataclass(frozen=True)
class Lab:
    folder: Path
    quick: bool = False
    seed: int = 0
    n_jobs: int = -1
    data: Path | None = None

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def sweep(self, name: str, measure: Callable[..., list[Row]], cells: list[Row]) -> pl.DataFrame:
        """`measure(self, **cell)` for every cell. Each result is kept on disk as it comes."""
        self._unfinished.mkdir(exist_ok=True)
        files = [self._file(name, cell) for cell in cells]
        missing = [(c, file) for c, file in zip(cells, files, strict=True) if not file.exists()]
        with progress_bar(True) as progress:
            progress(name, 1 - len(missing) / len(cells))
            finished: Iterator[None] = workers.parallel(
                self.n_jobs, return_as="generator_unordered"
            )(delayed(self._keep)(measure, *job) for job in missing)
            for done, _ in enumerate(finished, len(cells) - len(missing) + 1):
                progress(name, done / len(cells))
        rows = [row for file in files for row in json.loads(file.read_bytes())]
        return self.table(name, pl.DataFrame(rows, infer_schema_length=None))

    def table(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        write_table(table, self.folder / f"{name}.csv")
        return table

    def figure(self, name: str, figure: Figure) -> None:
        write_whole(self.folder / f"{name}.png", png(figure))

    def finish(self, name: str, claims: list[Claim]) -> Row:
        summary = {"experiment": name, "quick": self.quick, "seed": self.seed}
        summary["claims"] = plain([claim._asdict() for claim in claims])
        write_whole(self.folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        shutil.rmtree(self._unfinished, ignore_errors=True)
        return summary

    @property
    def _unfinished(self) -> Path:
        return self.folder / ".polytask-unfinished"

    def _file(self, name: str, cell: Row) -> Path:
        key = json.dumps([version("polytask"), name, self.quick, self.seed, str(self.data), cell])
        return self._unfinished / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"

    def _keep(self, measure: Callable[..., list[Row]], cell: Row, file: Path) -> None:
        write_whole(file, json.dumps(plain([cell | row for row in measure(self, **cell)])).encode())
