"""Quick first fits, which settle what the encoding has to know before the real one."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from polytask.encoding.schema import Encoded, Schema
from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.likelihoods.base import Outcome
from polytask.model.likelihoods.density import ByDensity
from polytask.model.likelihoods.quadrature import MIXED_NODES, at_nodes
from polytask.training.learners.base import Job, Learner
from polytask.training.scale.workload import Workload
from polytask.training.selection.blending import Validation
from polytask.training.selection.race import learn

_CELLS = 3000  # suffice for a few parameters


def quick_fit(
    schema: Schema, in_hand: Encoded, learner: Learner, rng: np.random.Generator
) -> tuple[Blend, Validation]:
    """It leaves `rng` as it is, so that a pilot which finds nothing changes nothing."""
    rows, groups = in_hand.rows, schema.encoder.groups
    workload, rng = Workload(len(rows), rows.n_tasks), copy.deepcopy(rng)
    job = Job.of(rows, groups, schema.targets.likelihood, rng, lambda *_: None, workload)
    return learn(job, [learner])


def with_shapes(
    schema: Schema, in_hand: Encoded, learner: Learner, rng: np.random.Generator
) -> Schema:
    """With the cutpoints and powers under which a pilot's held-out rows are likeliest."""
    if not any(outcome.shape_limits() for outcome in schema.targets.outcomes):
        return schema
    targets, validation = schema.targets, quick_fit(schema, in_hand, learner, rng)[1]
    for part, outcome in enumerate(targets.outcomes):
        if outcome.shape_limits():
            targets = targets.shaped(outcome.name, _likeliest_shape(outcome, part, validation))
    return replace(schema, targets=targets)


def _likeliest_shape(outcome: Outcome, part: int, validation: Validation) -> tuple[float, ...]:
    trial, rows = validation.trial, validation.trial.rows
    held = (trial.known + trial.new) * rows.observed * (rows.part == part) > 0
    fold, output, row = (index[:: 1 + held.sum() // _CELLS] for index in np.nonzero(held))
    mean, var, noise = (own[fold, output, row] for own in validation.forecast)
    given = None if rows.given is None else rows.given[output, row]
    cells = replace(rows, y=rows.y[output, row], given=given)
    scores, weights = at_nodes(Belief(mean, var), MIXED_NODES)
    start = np.array([0, *outcome.shape])

    def loss(free: Floats) -> float:
        """The noise is free too, as it trades off with a shape."""
        shaped = outcome.of(0, tuple(free[1:]))
        assert isinstance(shaped, ByDensity)
        each = special.logsumexp(
            shaped.log_density(cells, scores, noise * np.exp(free[0])), -1, weights
        )
        return float((np.sum((free - start) ** 2) / 2 - each @ rows.weight[row]) / (len(row) + 1))

    best = optimize.minimize(loss, start, bounds=[(-3, 3), *outcome.shape_limits()], tol=1e-6)
    return tuple(best.x[1:].tolist())
