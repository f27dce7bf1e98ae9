"""Where the variation lies, and which columns move it. Both are on the scale of the score."""

from __future__ import annotations

import numpy as np
import polars as pl

from polytask.explanation.contributions import is_too_narrow
from polytask.explanation.subject import Subject

_ROWS, _PROBES = 5000, 40_000  # rows in all, and rows times columns


def variance(subject: Subject) -> pl.DataFrame:
    fitted, output, table = subject.fitted, subject.output, subject.some(_ROWS)
    schema, inputs = fitted.schema, fitted.encode(table).rows.inputs
    found = [("features", fitted.blend.represent(inputs)[output, :, 0].var())]
    levels = zip(
        [*schema.task[:-1], schema.innermost], fitted.blend.by_level(inputs)[::-1], strict=True
    )
    found += [(name, (each[output] ** 2).sum(-1).mean()) for name, each in levels]
    for column in fitted.crossings:
        variance = sum(each.variance[output] for each in (column, *column.slopes))
        found.append((column.name, variance))
        if column.embedding:  # the variance of a new id's features
            found.append(
                (
                    f"{schema.innermost} with {column.name}",
                    column.embedding.recall([""]).var[output, 0],
                )
            )
    predictive = fitted.predict(table, needs_spread=False)
    marginal, common = (
        predictive.marginals[subject.target],
        fitted.blend.noise_of(predictive.query.rows),
    )
    forecast = marginal.expected._replace(noise=common[0, subject.outputs])
    found.append(("noise", np.mean(marginal.outcome.latent_noise(forecast))))
    frame = pl.DataFrame(found, {"source": pl.String, "variance": pl.Float64}, orient="row")
    share = pl.col("variance") / pl.sum("variance")
    return frame.with_columns(pl.col("variance") * subject.unit**2, share=share)


def importance(subject: Subject) -> pl.DataFrame:
    """The deviation that each column causes, from swapping its values between rows."""
    fitted, encoder = subject.fitted, subject.fitted.schema.encoder
    table = subject.some(int(np.clip(_PROBES // max(len(encoder.columns), 1), 50, 1000)))
    inputs = fitted.encode(table).rows.inputs
    whole, is_narrow = (
        fitted.blend.represent(inputs)[subject.output],
        is_too_narrow(fitted, subject.table),
    )
    # Rows that are all alike are compared with the fit's average, where the inputs are 0.
    other = 0 * inputs if is_narrow else np.random.default_rng(0).permutation(inputs)
    found, ends = [], [*encoder.starts, encoder.width]
    for column, start, end in zip(encoder.columns, ends, ends[1:], strict=False):
        swapped = inputs.copy()
        swapped[:, start:end] = other[:, start:end]
        squares = ((fitted.blend.represent(swapped)[subject.output] - whole) ** 2).mean(0)
        squares /= 1 if is_narrow else 2
        found.append((column.name, *(subject.unit * np.sqrt([squares[0], squares[1:].sum()]))))
    schema = {"column": pl.String, "shared": pl.Float64, "varying": pl.Float64}
    frame = pl.DataFrame(found, schema, orient="row")
    return frame.sort(pl.col("shared") ** 2 + pl.col("varying") ** 2, descending=True)
