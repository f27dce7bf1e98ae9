"""Sizes beyond which input is refused at once. docs/reference/files.md lists them."""

from polytask.errors import PolytaskError

COLUMNS = 10_000
ENCODED_COLUMNS = 20_000
CATEGORIES = 20_000
NAME_CHARACTERS = 10_000  # of a task id, a level, a class or a column's name
TEXT_CHARACTERS = 20_000  # of a cell of free text; the rest is not read
VECTOR_ENTRIES = 100_000  # of a dense vector
CLASSES = 200
CANDIDATES = 100_000  # for `suggest`
DRAWS = 200_000_000  # times the rows and targets that each has
COPIES = 20_000_000  # that frequency weights stand for
PERIODS = 10_000_000  # series times the periods that their rows are summed into
STEPS, FUTURE_ROWS = 100_000, 20_000_000  # the second is tasks times steps
QUANTILES, ANSWERS = 1000, 100_000_000  # or chances: for each row, and in all
FEW_SHOT_CLASSES = 1_000_000
IMAGE_SIDE = 1024
TEXT_BYTES = 4 * 2**30
MODEL_HEADER_BYTES = 64 * 2**20


def refuse_beyond(limit: int, count: int, what: str, way_out: str) -> None:
    if count > limit:
        raise PolytaskError(f"{what}: {count:,}, but the limit is {limit:,}. {way_out}")


def check_answers(n_rows: int, n_answers: int, most: int = ANSWERS) -> None:
    """Refuse too many quantiles or chances, for each row or in all."""
    refuse_beyond(QUANTILES, n_answers, "Quantiles and chances for each row", "Ask for fewer.")
    if n_answers > 1:
        refuse_beyond(most, n_rows * n_answers, "Rows times answers", "Ask for fewer at a time.")
