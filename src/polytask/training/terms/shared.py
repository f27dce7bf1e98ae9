"""Measure the doubt about the shared mean, with the heads of every level integrated out."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from polytask.encoding.schema import Encoded
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief
from polytask.model.heads.crossed import conjugate_gradients, indicators
from polytask.model.rows import Rows
from polytask.model.shared import SharedDoubt, Terms
from polytask.serving.fitted import Fitted
from polytask.training import tuning
from polytask.training.learners.design import fit_ramps

_ROWS, _TASKS = 30_000, 3000
_INPUTS, _TRAITS = 200, 12  # that get a line, and that also get products with the features
_LEADING, _WIDTH = 3, 12  # features in those products, and in a level's head
_BROAD, _LEAST_LINE = 5.0, 0.1  # prior deviations, in the scores' unit


def shared_doubt(fitted: Fitted, in_hand: Encoded, rng: np.random.Generator) -> SharedDoubt | None:
    blend, outputs = fitted.blend, fitted.blend.layout.outputs
    if outputs > tuning.MANY_OUTPUTS:
        return None
    rows = in_hand.rows.sample(rng, max_rows=_ROWS // outputs, max_tasks=_TASKS)
    ids = [in_hand.ids[task] for task in in_hand.rows.task[rows.origin[rows.some_row]]]
    terms, group, is_line, n_units = _choose_terms(fitted, rows)
    whole = blend.represent(rows.inputs)[:, rows.input]
    factors = terms.factors(rows.inputs[rows.input], whole[..., 1:])

    mean, var = fitted.forecast(in_hand._replace(rows=rows, ids=ids))[:2, None]
    target, precision = blend.likelihood.sites(rows, Belief(mean, var), blend.noise_of(rows))
    total, precision = target.reshape(rows.y.shape) - rows.offset, precision[0] * rows.observed
    joined = np.concatenate([terms(factors), np.stack([total - whole[..., 0], total], -1)], -1)
    crossed = list(map(indicators, rows.crossed, in_hand.crossed))
    levels, sums = blend.by_level(rows.inputs), []
    for i in range(outputs):
        blocks, lost = zip(
            *map(_block, (own[i, rows.input] for own in levels), (rows.task, *rows.outer)),
            strict=True,
        )
        others = [
            own * c.variance[i] ** 0.5 for own, c in zip(crossed, fitted.crossings, strict=True)
        ]
        weight = precision[i] / (1 + precision[i] * sum(lost))
        sums.append(_without_heads(joined[i], weight, blocks, others))
    gram, (moment, of_total) = (
        np.array(sums)[:, :-2, :-2],
        np.array(sums)[:, :-2, -2:].transpose(2, 0, 1),
    )

    learnt = np.array([_by_evidence(*own, group) for own in zip(gram, of_total, strict=True)])
    learnt[:, 0] = _BROAD
    of_crossed = sum(
        (c.variance / own.shape[1] for c, own in zip(fitted.crossings, crossed, strict=True)),
        np.zeros(outputs),
    )
    return SharedDoubt(
        terms,
        gram,
        moment,
        np.maximum(learnt, _LEAST_LINE * is_line * (terms.between * terms.within == 0)),
        np.where(is_line, _BROAD, learnt),
        tuple(
            _mimic(f.trunk(rows.inputs)[:, :, rows.input, 1:], factors.within)
            for f in blend.families
        ),
        of_crossed,
        n_units,
    )


def _is_constant(x: Floats, group: Index) -> Mask:
    _, some_row, own = np.unique(group, return_index=True, return_inverse=True)
    return np.asarray((x == x[some_row[own]]).all(0))


def _choose_terms(fitted: Fitted, rows: Rows) -> tuple[Terms, Index, Mask, Floats]:
    """Also which terms share a prior, which are straight, and each column's independent values."""
    encoder, x = fitted.schema.encoder, rows.inputs[rows.input]
    widths = np.diff([*encoder.starts, encoder.width])[: len(encoder.columns)]
    ranked = np.argsort(-fitted.known.effect.sum(0), kind="stable")
    is_read = np.isin(np.arange(len(widths)), ranked[widths[ranked].cumsum() <= _INPUTS])
    inputs = np.flatnonzero(is_read.repeat(widths))
    ramps = fit_ramps(x[:, inputs], budget=tuning.RAMP_BUDGET // 2)
    is_trait = _is_constant(x, rows.task) & (rows.n_tasks > 1)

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
        units[_is_constant(x, code)] = np.minimum(units, len(np.unique(code)))[
            _is_constant(x, code)
        ]
    terms = Terms(inputs, ramps, is_between, leading, between, within)
    is_line = np.concatenate([[True], is_line, np.ones(len(traits), dtype=bool)])
    return terms, group, is_line, units[encoder.starts] * is_read


def _block(features: Annotated[Floats, "rows features"], group: Index) -> tuple[Any, Floats]:
    """A level's sparse design, in its leading directions, and the variance that those leave out."""
    variance, directions = np.linalg.eigh(features.T @ features)
    width = int(np.clip((variance > 1e-4 * variance.sum()).sum(), 1, _WIDTH))
    kept, group = features @ directions[:, -width:], np.unique(group, return_inverse=True)[1]
    columns = (group[:, None] * width + np.arange(width)).ravel()
    design = sparse.csr_array((kept.ravel(), columns, width * np.arange(len(kept) + 1)))
    return design, np.maximum((features**2).sum(1) - (kept**2).sum(1), 0)


def _without_heads(joined: Floats, weight: Floats, nested: Any, crossed: list[Any]) -> Floats:
    """joinedᵀ C⁻¹ joined, for the rows' covariance C. Nested levels factorise with no fill."""
    design, split = (
        sparse.hstack([*nested, *crossed], format="csr"),
        sum(own.shape[1] for own in nested),
    )
    weighted = (design * weight[:, None]).T.tocsr()
    heads = (weighted @ design + sparse.eye_array(design.shape[1])).tocsc()
    exact = splu(heads[:split, :split], permc_spec="NATURAL", diag_pivot_thresh=0)
    diagonal, across = heads.diagonal()[split:, None], weighted @ joined

    def roughly(x: Floats) -> Floats:
        return np.vstack([exact.solve(x[:split]), x[split:] / diagonal])

    solved = (
        conjugate_gradients(heads.dot, roughly, across, tolerance=1e-5)
        if crossed
        else roughly(across)
    )
    # As a sum of squares, which rounding cannot make negative.
    left = joined - design @ solved
    return left.T * weight @ left + solved.T @ solved


def _by_evidence(gram: Floats, moment: Floats, group: Index) -> Floats:
    """Each term's prior deviation, by MacKay's fixed point."""
    variance = np.full(group.max() + 1, 0.1)
    for _ in range(12):
        deviation = np.sqrt(variance[group])
        covariance = np.linalg.inv(gram * deviation * deviation[:, None] + np.eye(len(gram)))
        squares = (deviation * (covariance @ (deviation * moment))) ** 2
        freedom = np.bincount(group, 1 - covariance.diagonal())
        variance = (np.bincount(group, squares) / np.maximum(freedom, 1e-9)).clip(1e-8, _BROAD**2)
    return np.sqrt(variance[group])


def _mimic(features: Floats, factors: Floats) -> Floats:
    """Least squares, with a ridge that keeps faint features out of it."""
    gram = features.mT @ features
    ridge = 1e-5 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None] + 1e-30
    return np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), features.mT @ factors)
