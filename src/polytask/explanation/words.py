"""The words that move the score most. A model holds no vocabulary, so they come from X."""

from __future__ import annotations

import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats
from polytask.model.solver import conjugate_gradients
from polytask.tables.table import fold_name, listing
from polytask.text.cells import Cells
from polytask.text.words import Tokens

_ROWS, _LEAST_TEXTS = 5000, 3
_PENALTY = 3.0  # in texts, so that a rare word is not credited with its neighbours' effects


def telling_words(subject: Subject, name: str, count: int) -> pl.DataFrame:
    """Regress what each text adds to the shared mean on the words that it has.

    That also serves a pretrained encoder, and credits a pair of words to both.
    """
    found = [each for each in subject.worded if fold_name(each) == fold_name(str(name))]
    if not found:
        known = f"It reads {listing(subject.worded)} so." if subject.worded else "It reads none so."
        raise PolytaskError(f"The model does not read {name!r} as free text. {known}")
    fitted, table = subject.fitted, subject.some(_ROWS)
    encoder, inputs = fitted.schema.encoder, fitted.encode(table).features.inputs
    at = [column.name for column in encoder.columns].index(found[0])
    cells, blank = Cells.of_texts(table, found[0]), inputs.copy()
    blank[:, encoder.values_of(at)] = 0
    whole, without = (fitted.blend.represent(x)[subject.output, :, 0] for x in (inputs, blank))
    has_text = cells.of_row >= 0
    n_rows = np.bincount(cells.of_row[has_text], minlength=len(cells.keys))
    added = np.bincount(cells.of_row[has_text], (whole - without)[has_text], len(n_rows)) / n_rows

    tokens = Tokens.of(cells.distinct.tolist())
    has = (tokens.counts > 0).astype(float)
    n_texts, effect = has.sum(0), np.zeros((len(tokens.words), 1))

    def centred(values: Floats) -> Floats:
        return values - values.sum() / max(len(values), 1)

    conjugate_gradients(
        lambda x: has.T @ centred(has @ x) + _PENALTY * x,
        (n_texts + _PENALTY)[:, None],
        has.T @ centred(added[:, None]),
        effect,
        1e-4,
    )
    columns = {
        "word": tokens.words,
        "effect": subject.sign * subject.unit * effect[:, 0],
        "rows": n_rows @ has,
    }
    frame = pl.DataFrame(columns, {"word": pl.String, "effect": pl.Float64, "rows": pl.Int64})
    frame = frame.filter(n_texts >= min(_LEAST_TEXTS, n_texts.max(initial=0)))
    frame = frame.sort("effect", "word", descending=[True, False])
    raising, lowering = frame.filter(pl.col("effect") > 0), frame.filter(pl.col("effect") < 0)
    return pl.concat([raising.head(count), lowering.tail(count)])
