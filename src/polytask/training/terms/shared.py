"""The posterior of the shared mean, with the heads of every level integrated out."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from polytask.model.arrays import Floats, Index, Mask, sum_by
from polytask.model.beliefs import Belief
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.ragged import is_constant
from polytask.model.rows import Rows
from polytask.model.solver import MixedEquations, indicators
from polytask.model.terms import Crossed
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.term import with_motion
from polytask.model.terms.shared import Basis, MeanPosterior, SharedMean
from polytask.training import tuning
from polytask.training.learners.design import fit_ramps

_ROWS, _TASKS = 30_000, 3000
_INPUTS, _TRAITS = 200, 12  # that get a line, and that also get products with the features
_LEADING, _WIDTH = 3, 12  # features in those products, and in a level's head
_PRODUCTS, _FEW_VALUES = 100, 6
_SHOCK_DEVIATES = 2.5
_BROAD, _LEAST_LINE = 5.0, 0.1  # prior deviations, in the scores' unit


def with_posterior(
    fitted: Fitted, in_hand: Encoded, inflation: float, rng: np.random.Generator, *, is_linear: bool
) -> Fitted:
    most = _ROWS // fitted.blend.layout.outputs
    sample = in_hand.take(in_hand.rows.sample(rng, max_rows=most, max_tasks=_TASKS).origin)
    posterior = _posterior(with_motion(fitted, None), sample, is_linear=is_linear)
    posterior = replace(posterior, inflation=inflation, is_linear=is_linear)
    return fitted.with_term(replace(fitted.terms_of(SharedMean)[0], posterior=posterior))


def _posterior(fitted: Fitted, sample: Encoded, *, is_linear: bool) -> MeanPosterior:
    blend, rows = fitted.blend, sample.rows
    basis, group, is_line, n_units = _choose_basis(fitted, rows, is_linear=is_linear)
    trunk_outputs = blend.run(rows.inputs)
    whole = blend.represent(rows.inputs, trunk_outputs)[:, rows.input]
    factors = basis.factors(rows.inputs[rows.input], whole[..., 1:])

    mean, var, *_ = fitted.moments(Query(fitted, sample))
    target, precision = blend.likelihood.sites(
        rows, Belief(mean[None], var[None]), blend.noise_of(rows)
    )
    total, precision = target.reshape(rows.y.shape) - rows.offset, precision[0] * rows.observed
    joined = np.concatenate([basis(factors), np.stack([total - whole[..., 0], total], -1)], -1)
    crossed = [
        (effect, indicators(code, ids) * effect.loading(rows)[:, None])
        for term in fitted.terms_of(Crossed)
        for effect, ids, code in term.each(sample)
    ]
    # A table with no tasks stands for no population, so its one head is part of the mean.
    has_tasks = bool(fitted.schema.task) or rows.n_tasks > 1
    levels, sums = [has_tasks * level for level in blend.by_level(rows.inputs)], []
    date = np.unique(fitted.schema.dates_of(sample), return_inverse=True)[1]
    ids = [*fitted.schema.task[-2::-1][: len(rows.outer)], *(c.name for c in fitted.crossings)]
    codes = (0 * date, *rows.outer, *rows.crossed)
    cells = [np.unique(date + len(date) * code, return_inverse=True)[1] for code in codes]
    shocks = _shock_variances(cells if date.any() else [], precision, total - mean + rows.offset)
    for i, columns in enumerate(joined):
        features = (level[i, rows.input] for level in levels)
        blocks, lost = zip(*map(_block, features, (rows.task, *rows.outer)), strict=True)
        weight = precision[i] / (1 + precision[i] * sum(lost))
        others = [design * column.variance[i] ** 0.5 for column, design in crossed]
        others += [indicators(c) * v[i] ** 0.5 for c, v in zip(cells, shocks, strict=False) if v[i]]
        equations = MixedEquations(blocks, others, weight, 1.0)
        solved = equations.solve(equations.moments(columns), tolerance=1e-5)
        left = columns - equations.at_rows(solved)
        # Xᵀ C⁻¹ X for the rows' covariance C, as squares that rounding cannot make negative.
        sums.append(left.T * weight @ left + solved.T @ solved)
    gram, moments = np.split(np.array(sums)[:, :-2], [-2], -1)

    plain, unused = slice(basis.n_plain), ((0, 0), (0, basis.products.shape[1]))
    pairs = zip(gram[:, plain, plain], moments[:, plain, 1], strict=True)
    learnt = np.array([_by_evidence(*pair, group) for pair in pairs])
    learnt[:, 0] = _BROAD
    return MeanPosterior(
        basis,
        gram,
        moments[..., 0],
        np.maximum(learnt, _LEAST_LINE * is_line * (basis.between * basis.within == 0)),
        np.pad(np.where(is_line, _BROAD, learnt), unused),
        tuple(
            _projection(blend.as_heads_see(family, each[:, :, rows.input, 1:]), factors.within)
            for family, each in zip(blend.families, trunk_outputs, strict=True)
        ),
        sum(
            (
                column.variance / design.shape[1]
                for column, design in crossed
                if column.input is None
            ),
            np.zeros(len(gram)),
        ),
        n_units,
        shocks=tuple(
            (name, variance * len(np.unique(code)) / (cell.max() + 1))
            for name, code, cell, variance in zip(
                ids, (*rows.outer, *rows.crossed), cells[1:], shocks[1:], strict=False
            )
        ),
    )


def _shock_variances(
    cells: list[Index], precision: Floats, residual: Annotated[Floats, "outputs rows"]
) -> list[Annotated[Floats, "outputs"]]:
    """Estimate the variance of the shocks that a cell's rows share, from their pairs' products.

    The first cells are dates, and the others are the dates of each id. It is 0 unless it is clear.
    """
    found: list[Floats] = []
    for cell in cells:
        products, pairs = (
            sum_by(x.T, cell, cell.max() + 1) ** 2 - sum_by(x.T**2, cell, cell.max() + 1)
            for x in (precision * residual, precision)
        )
        products -= pairs * (found[0] if found else 0)
        is_clear = products.sum(0) > _SHOCK_DEVIATES * np.linalg.norm(products, axis=0)
        found.append(is_clear * products.sum(0) / (pairs.sum(0) + 1e-9))
    return found


def _choose_basis(
    fitted: Fitted, rows: Rows, *, is_linear: bool
) -> tuple[Basis, Index, Mask, Floats]:
    """Choose the basis. That of a linear model has no ramps.

    Also give its prior groups, its lines, and each column's independent values.
    """
    encoder, x = fitted.schema.encoder, rows.inputs[rows.input]
    widths = np.diff([*encoder.starts, encoder.width])[: len(encoder.columns)]
    ranked = np.argsort(-fitted.domain.effect.sum(0), kind="stable")
    is_read = np.isin(np.arange(len(widths)), ranked[widths[ranked].cumsum() <= _INPUTS])
    inputs = np.flatnonzero(is_read.repeat(widths))
    ramps = fit_ramps(x[:, inputs], budget=0 if is_linear else tuning.RAMP_BUDGET // 2)
    is_trait = is_constant(x, rows.task) & (rows.n_tasks > 1)

    source = np.append(inputs, inputs[ramps.column])
    is_between, is_line = is_trait[source], np.arange(len(source)) < len(inputs)
    place = np.where(is_between, is_between.cumsum(), (~is_between).cumsum())
    leading = fitted.directions[..., :_LEADING]
    traits = np.flatnonzero(is_between & is_line)[:_TRAITS].repeat(leading.shape[-1])
    features = 1 + (~is_between).sum() + np.arange(len(traits)) % leading.shape[-1]
    between = np.concatenate([[0], place * is_between, place[traits]])
    within = np.concatenate([[0], place * ~is_between, features])
    group = 3 * encoder.groups[source] + ~is_line
    group = np.unique(np.concatenate([[-1], group, group[traits] + 2]), return_inverse=True)[1]

    units = np.full(encoder.width, float(max(rows.n_tasks, 10)))
    for code in (rows.task, *rows.outer, *rows.crossed):
        units[is_constant(x, code)] = np.minimum(units, len(np.unique(code)))[is_constant(x, code)]
    in_time = 1 + (~is_between).sum() + np.arange(leading.shape[-1])
    products = _products(x, inputs, encoder.starts, is_trait, in_time)
    basis = Basis(
        inputs, ramps, is_between, leading, between, within, products, x[:, inputs].std(0)
    )
    is_line = np.concatenate([[True], is_line, np.ones(len(traits), dtype=bool)])
    return basis, group, is_line, units[encoder.starts] * is_read


def _products(x: Floats, inputs: Index, starts: Index, is_trait: Mask, features: Index) -> Index:
    """List the interactions of other columns with inputs that have few values, as arms do."""
    column = np.searchsorted(starts, np.arange(x.shape[1]), side="right")
    counts = np.array([len(np.unique(x[:, i])) for i in inputs], dtype=int)
    # A category's first level follows from its others.
    is_spare = np.isin(inputs, starts) & (np.bincount(column)[column[inputs]] > 1) & (counts == 2)
    order = np.lexsort((np.bincount(column)[column[inputs]], counts > _FEW_VALUES))
    kept = [i for i in order if counts[i] > 1 and not is_spare[i]]
    found = [
        (inputs[i], inputs[j], within)
        for place, j in enumerate(kept)
        for i in kept[:place]
        if counts[i] <= _FEW_VALUES and column[inputs[i]] != column[inputs[j]]
        for within in (0, *(features if is_trait[inputs[[i, j]]].all() else ()))
    ]
    return np.array(found[:_PRODUCTS], dtype=np.intp).reshape(-1, 3).T


def _block(features: Annotated[Floats, "rows features"], group: Index) -> tuple[Any, Floats]:
    """Build a level's sparse design in its leading directions, and give the variance left out."""
    variance, directions = np.linalg.eigh(features.T @ features)
    width = int(np.clip((variance > 1e-4 * variance.sum()).sum(), 1, _WIDTH))
    kept, group = features @ directions[:, -width:], np.unique(group, return_inverse=True)[1]
    columns = (group[:, None] * width + np.arange(width)).ravel()
    design = sparse.csr_array((kept.ravel(), columns, width * np.arange(len(kept) + 1)))
    return design, np.maximum((features**2).sum(1) - (kept**2).sum(1), 0)


def _by_evidence(gram: Floats, moment: Floats, group: Index) -> Floats:
    """Estimate each function's prior deviation, by MacKay's fixed point."""
    variance = np.full(group.max() + 1, 0.1)
    for _ in range(12):
        deviation = np.sqrt(variance[group])
        covariance = np.linalg.inv(gram * deviation * deviation[:, None] + np.eye(len(gram)))
        squares = (deviation * (covariance @ (deviation * moment))) ** 2
        freedom = np.bincount(group, 1 - covariance.diagonal())
        variance = (np.bincount(group, squares) / np.maximum(freedom, 1e-9)).clip(1e-8, _BROAD**2)
    return np.sqrt(variance[group])


def _projection(features: Floats, factors: Floats) -> Floats:
    """Project by least squares, with a ridge that keeps faint features out of it."""
    gram = features.mT @ features
    ridge = 1e-5 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None] + 1e-30
    return np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), features.mT @ factors)
