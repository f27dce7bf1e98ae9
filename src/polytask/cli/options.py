"""Options that several commands share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from polytask.errors import PolytaskError

if TYPE_CHECKING:
    from polytask.serving.columns import Wanted
    from polytask.tables.streams import Stream
    from polytask.tables.table import Table

File = Annotated[
    Path,
    Parameter(
        allow_leading_hyphen=True,
        help="A CSV, TSV, Excel or Parquet file, maybe gzipped; - is standard input.",
    ),
]
Model = Annotated[Path, Parameter(help="A model file.")]
ModelOut = Annotated[Path, Parameter(name=["--output", "-o"], help="Where to save the model.")]
TableOut = Annotated[
    Path | None,
    Parameter(
        name=["--output", "-o"],
        help="A .csv, .tsv, .xlsx or .parquet file to write in place of standard output.",
    ),
]
Words = Annotated[tuple[str, ...], Parameter(show_default=False)]
Weight = Annotated[str | None, Parameter(help="The column of the rows' weights.")]
Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON.")]
Jobs = Annotated[int, Parameter(help="How many processes to use; -1 is one for each core.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]


def whole_numbers(option: str, text: str) -> list[int]:
    try:
        return [int(piece) for piece in text.split(",")]
    except ValueError:
        raise PolytaskError(
            f"{option} takes whole numbers, such as 1,3,10, not {text!r}."
        ) from None


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class Reading:
    encoding: str | None = None
    """The text's encoding, such as cp1251, if it is not UTF-8, UTF-16 or Windows-1252."""
    separator: str | None = None
    """The character between cells, or 'tab' or 'space'."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where 1,234 could mean two things."""
    dates: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in 03/04/2025."""
    sheet: str | None = None
    """The Excel sheet to read."""

    def read(self, file: Path, wanted: Sequence[str]) -> Table:
        from polytask.tables.reading import read_table
        from polytask.tables.table import Spelling

        spelling = Spelling(self.decimal, self.dates, self.separator)
        return read_table(file, wanted, spelling, self.encoding, self.sheet)

    def stream(self, file: Path) -> Stream | None:
        """If the file is Parquet, and too large to read at once."""
        from polytask.tables.streams import Stream
        from polytask.tables.table import Spelling

        found = Stream.open(file)
        return found and replace(found, spelling=Spelling(self.decimal, self.dates))


AS_FOUND = Reading()


@Parameter(name="*", group="The problem")
@dataclass(frozen=True, kw_only=True)
class Problem:
    target: Words = ()
    """The column to predict. For several, repeat it, use commas, or give a pattern like 'y_*'. \
With --every and no target, rows are counted."""
    task: Words = ()
    """The column that says which task a row belongs to. Several nest, outermost first."""
    crossed: Words = ()
    """Further columns of ids that cut across the tasks, such as raters."""
    key: Words = ()
    """The column that names a row, such as an order's number, so that none is learnt twice."""
    features: Words = ()
    """Use only these columns as features."""
    drop: Words = ()
    """Use all columns but these."""
    order_by: tuple[str, ...] | None = None
    """The column that orders rows in time, if you forecast. Or several, such as year,week."""
    every: Literal["hour", "day", "week", "month", "quarter", "year"] | None = None
    """Sum the rows into these periods, as for an export of orders."""
    holidays: str | None = None
    """A country whose public holidays move the series, such as US or DE-BY."""
    categorical: Words = ()
    """Columns whose numbers are codes for categories."""
    text: Words = ()
    """Columns that hold free text. They are found without this, which insists."""
    text_model: str | None = None
    """A pretrained sentence encoder: a folder, or a name on the Hugging Face hub."""
    monotonic: Annotated[Words, Parameter(name=["--monotonic-cst", "--monotonic"])] = ()
    """Columns with which answers only rise or only fall, such as dose=1,price=-1."""
    likelihood: Words = ()
    """The kind of target, as NAME or COLUMN=NAME; learnt if not given. The names are gaussian, \
student_t, lognormal, poisson, negative_binomial, binomial, tweedie, beta, bernoulli and \
categorical."""
    exposure: str | None = None
    """The column to which expected counts or amounts are proportional, or the trials."""
    censored: str | None = None
    """The column that says whether a value is censored: left, right or none. Or COLUMN=VALUE."""
    event: str | None = None
    """The column that holds 1 where the event was seen, and 0 where not. Or COLUMN=VALUE."""
    ordinal: Words = ()
    """The target's grades, lowest first, such as poor,fair,good."""
    weight: Weight = None
    weighting: Literal["precision", "frequency"] = "precision"
    """Whether a row of weight 2 has half the noise variance, or is two rows."""
    trunk: Literal["auto", "linear", "kernel", "neural", "trees"] = "auto"
    """The family of representations; linear gives a mixed model."""
    device: str = "cpu"
    """Where to train, such as cuda."""
    seed: Seed = 0


UNSTATED = Problem()


@Parameter(name="*")
@dataclass(frozen=True)
class Asked:
    level: float = 0.9
    """The share of targets that should lie between lower and upper."""
    quantiles: Words = ()
    """Also write these quantiles, such as 0.1,0.5,0.95."""
    cdf: Annotated[Words, Parameter(allow_leading_hyphen=True)] = ()
    """Also write the chance that the target is at most each of these values."""
    total_by: Words = ()
    """Write the totals for each value of these columns, or each week, month, quarter or year."""

    def checked(self) -> Asked:
        from polytask.arguments import check_level

        check_level(self.level, "--level")
        for level in self.numbers("quantiles"):
            check_level(level, "Each of --quantiles")
        self.numbers("cdf")
        return self

    @property
    def wanted(self) -> Wanted:
        from polytask.serving.columns import Wanted

        return Wanted(self.level, self.numbers("quantiles"), self.numbers("cdf"))

    def numbers(self, flag: str) -> list[float]:
        words = [
            piece for word in getattr(self, flag) for piece in word.split(",") if piece.strip()
        ]
        try:
            if all(map(math.isfinite, numbers := list(map(float, words)))):
                return numbers
        except ValueError:
            pass
        raise PolytaskError(f"--{flag} takes numbers with commas between, not {','.join(words)!r}.")


USUAL = Asked()
