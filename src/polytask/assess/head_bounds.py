"""Bounds for one new task's head, from the very rows that it is fitted to."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask import bounds
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.model.warp import Warp
from polytask.serving.answers import head_means
from polytask.serving.held_out import HeldOut

_LINEAR_IN_THE_HEAD = ("gaussian", "student_t", "bernoulli")
_SHARPNESS = np.geomspace(1e-2, 1e4, 31)  # the bound holds for all posteriors at once
_TYPICAL_LOGIT, _TYPICAL_HEAD = 1.0, 2.0


def head_bound(
    held: HeldOut, method: str, clips: Floats, delta: float
) -> tuple[bounds.Bound, Floats]:
    """The bound for the adapted model's own prediction, and its loss on each row."""
    cells, schema = held.cells, held.fitted.schema
    if len(cells.ids) > 1:
        raise PolytaskError(f"The scope 'head' is for one task, but X has {len(cells.ids):,}.")
    at = int(cells.observed.any(1).argmax())
    encoded = schema.encode(cells.data.table, cells.data)
    target, rows = schema.targets.columns[at], encoded.rows
    if (
        len(rows.y) > 1
        or target.likelihood not in _LINEAR_IN_THE_HEAD
        or isinstance(target.scale, Warp)
    ):
        raise PolytaskError(
            "The scope 'head' covers one target that has two classes or is modelled as it is, "
            "which likelihood='gaussian' ensures. "
            "Hold out some rows, adapt on the others, and use the scope 'known'."
        )
    if method == "margin" and not target.classes:
        raise PolytaskError("The margin bound is for two classes. Use the method 'pac_bayes'.")

    fitted = held.fresh.adapt(cells.data, discard=False, alone=True)
    head = head_means(fitted, cells.ids)[0, :, 0]
    z = fitted.blend.represent(rows.inputs[rows.input])[0]
    z[:, 0] += (rows.offset + fitted.offset(encoded))[0]
    y, clip = rows.y[0], clips[at] / target.scale.spread

    def losses(deviations: Floats) -> Floats:
        if target.classes:
            return bounds.gibbs_error((2 * y - 1) * (z @ head), deviations)
        return bounds.gibbs_clipped_square(z @ head - y, deviations, clip=clip)

    observed = losses(np.zeros(len(y)))
    if method == "margin":
        sizes = {"typical_margin": _TYPICAL_LOGIT, "typical_radius": _TYPICAL_HEAD, "delta": delta}
        centre = np.eye(len(head))[0]
        return bounds.head_margin_bound(z, 2 * y - 1, head, centre=centre, **sizes), observed

    # The prior is N(0, I), and a posterior has the precision I + sharpness · ZᵀZ.
    left, singular, _ = np.linalg.svd(z[:, 1:], full_matrices=False)
    origin, identity, options = np.zeros(len(singular)), np.eye(len(singular)), []
    for sharpness in _SHARPNESS:
        variance = 1 / (1 + sharpness * singular**2)
        risk = losses(np.sqrt((left * singular) ** 2 @ variance)).mean()
        kl = (
            bounds.gaussian_kl(origin, np.diag(variance), origin, identity)
            + float(head[1:] @ head[1:]) / 2
        )
        options.append(bounds.pac_bayes_upper(gibbs_risk=risk, kl=kl, n=len(y), delta=delta))
    best = min(options, key=float)
    # On any row, at least half of the drawn heads do no better than their mean.
    return replace(best, raw=2 * best.raw), observed
