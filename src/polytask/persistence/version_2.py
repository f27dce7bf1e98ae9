"""Today's records, from those of format version 2, as which a version 1 file is read too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polytask.encoding.features.columns import NumberColumn
from polytask.encoding.targets import CATEGORICAL, Target
from polytask.model.blend import Blend
from polytask.model.calibration import Calibrator, Conformal, Spread
from polytask.model.fitted import Fitted
from polytask.model.heads.independent import IndependentHeads
from polytask.model.heads.nested import NestedHeads
from polytask.model.ledger import Ledger
from polytask.model.likelihoods.categorical import Categorical
from polytask.model.store import HeadStore, Segment, in_chunks
from polytask.model.terms import Crossed, Dynamic, Extrapolation, Grouped, SharedMean
from polytask.model.terms.crossed import Crossing
from polytask.model.terms.dynamic.kalman import Robustness
from polytask.model.terms.dynamic.level import Level
from polytask.model.terms.dynamic.term import Regressors, with_motion
from polytask.model.terms.shared import Basis, MeanPosterior
from polytask.persistence import version_1, version_3

_KEPT_HASHES = 16  # the least of each task's rows
_MOSTLY_DISTINCT = 0.8
_SOBOL_BITS, _SOBOL_POINTS = 30, 256


def _fitted(schema: Any, blend: Blend, spreads: Any, **old: Any) -> Fitted:
    stores = (_without_mass(old.get(name, HeadStore()), blend) for name in ("store", "groups"))
    model = Fitted(
        schema,
        blend,
        (SharedMean(old.get("shared")), Grouped(*stores)),  # type: ignore[arg-type]
        Calibrator(tuple(spread for spread, _ in spreads), conformal=old.get("calibrations", ())),
        old["directions"],
        old.get("profiles", ()),
        Ledger(),
        old["trained"],
        old["n_trained"],
        old["horizon"],
    )
    pairs = zip(schema.crossed, old.get("crossings", ()), strict=True)
    if columns := tuple(Crossing(c.name, c.is_category, **fields) for c, fields in pairs):
        model = model.with_term(Crossed(columns))
    if domain := old.get("domain"):
        between_ids = domain["between"] + sum(column.variance for column in columns)
        unit = schema.targets.link_unit
        model = model.with_term(Extrapolation(**domain, between_ids=between_ids, unit=unit))
    else:
        model = model.with_term(version_1.assumed_domain(model, [drift for _, drift in spreads]))
    if drift := old.get("drift"):
        parts = (drift[name] for name in ("calendar", "reading", "ladders", "noise", "share"))
        calibrator = replace(model.calibrator, by_horizon=drift["stretch"], tested=drift["tested"])
        model = replace(with_motion(model, Dynamic(*parts)), calibrator=calibrator)
    return version_3.upgraded(
        replace(model, ledger=_ledger(model, old.get("sketches", HeadStore())))
    )


def _without_mass(store: HeadStore, blend: Blend) -> HeadStore:
    """Drop the entry in which a record kept its rows' mass, a count that could fade."""
    segments, place = [], np.s_[-1 - blend.layout.outputs : -1]
    for segment in store.segments:
        records, mass = np.delete(segment.records, place, 1), segment.records[:, place]
        if (mass != records[:, place]).any():
            records = version_1.unfaded(records, mass, blend)
        segments.append(Segment(segment.ids, records))
    return HeadStore(tuple(segments))


def _sobol_points(dimensions: int) -> tuple[float, ...]:
    """Reproduce torch's `SobolEngine(dimensions, scramble=True, seed=0)`, whose points files lack.

    Each coordinate's bits pass through a random unit triangular matrix and a shift, modulo 2.
    """
    from scipy.stats import qmc  # slow to import

    n = _SOBOL_BITS
    plain = (qmc.Sobol(dimensions, scramble=False, bits=n).random(_SOBOL_POINTS).T * 2**n).astype(
        int
    )
    coins = np.random.RandomState(0).randint(2, size=dimensions * n * (1 + n))
    shift = coins[: dimensions * n].reshape(dimensions, n, 1)[:, ::-1]
    mixing = np.tril(coins[shift.size :].reshape(-1, n, n), -1) + np.eye(n, dtype=int)
    place = np.arange(n)[::-1]
    bits = (mixing @ (plain[:, None] >> place[:, None] & 1) + shift) % 2
    return tuple((2.0 ** (place - n) @ bits).astype(np.float32).ravel().tolist())


def _target(**fields: Any) -> Target:
    if (target := Target(**fields)).likelihood == CATEGORICAL:
        return replace(target, shape=_sobol_points(len(target.classes)))
    return target


def _unrepeated(model: Fitted) -> tuple[str, ...]:
    names = [
        column.name
        for column, profile in zip(model.schema.encoder.columns, model.profiles, strict=False)
        if isinstance(column, NumberColumn)
        and not profile.is_of_tasks
        and profile.n_distinct >= _MOSTLY_DISTINCT * profile.n_independent
    ]
    if (
        (moving := model.terms_of(Dynamic))
        and model.schema.clock
        and (ids := model.store.ids[:256])
    ):
        level, n_rows = moving[0].hierarchies[0][0], model.recall(ids).n_rows[0, 0]
        times = level.recall(ids)[1][0]
        n_times = np.isfinite(times).sum(1)
        n_steps = np.where(np.isfinite(times), times, -np.inf).max(1) - times[:, 0] + 1
        may_be_thinned = n_times > level.n_knots // 2
        if np.all(n_rows <= np.maximum(n_times, n_steps * may_be_thinned)):
            names.append(model.schema.clock.name)
    return tuple(names)


def _ledger(model: Fitted, sketches: HeadStore) -> Ledger:
    """Build a ledger from each task's least hashes.

    Those give its rows away, so only a sum is kept.
    """
    schema, ids = model.schema, model.store.ids
    counts = (model.recall(some).n_rows[0].max(0) for some in in_chunks(ids))
    n_rows = np.hstack([[], *counts]).astype(np.intp)
    hashes = sketches.recall(ids, np.full(_KEPT_HASHES, np.inf))
    # Today's hashes also cover a row's time and crossed ids, so those models' cannot be matched.
    is_whole = (np.isfinite(hashes).sum(1) == n_rows) & (not (schema.clock or schema.crossed))
    digests = np.nan_to_num(hashes, posinf=0).astype(np.uint64).sum(1)
    mask = np.uint64(2**52 - 1) * is_whole
    ledger = version_3.ledger_of(model, _unrepeated(model), 0.0, ids, n_rows, digests, mask)
    return ledger if sketches.segments else ledger.blank()


BUILDERS: dict[str, Callable[..., Any]] = {
    "Calibration": Conformal,
    "Crossing": dict,
    "Domain": dict,
    "Drift": dict,
    "Fitted": _fitted,
    "Habit": Robustness,
    "IndependentHeads": lambda forgetting, **fields: IndependentHeads(**fields),
    "Level": lambda habit, **fields: Level(robustness=habit, **fields),
    "NestedHeads": lambda forgetting, **fields: NestedHeads(**fields),
    "Reading": Regressors,
    "SharedDoubt": lambda terms, mimics, **rest: MeanPosterior(terms, projections=mimics, **rest),
    "Spread": lambda drift, **fields: (Spread(**fields), drift),
    "Target": _target,
    "Terms": Basis,
    "likelihood categorical": lambda classes: Categorical(classes, _sobol_points(classes)),
}
