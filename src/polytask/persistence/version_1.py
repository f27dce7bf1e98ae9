"""What a version 1 file lacks, or kept in a way that today's records have no place for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.features.encoder import Encoder
from polytask.model.arrays import Floats
from polytask.model.blend import Blend
from polytask.model.fitted import Fitted
from polytask.model.heads import linear
from polytask.model.terms.extrapolation import SLOPE_ERROR, Extrapolation, measure_effects
from polytask.model.trunks.basis import Ramps
from polytask.model.trunks.kernel import KernelTrunk

_REACH = 6.0  # standard deviations, where a file says nothing of a column's range
_USUAL_VAR = 3.0  # of a log rate; that release averaged over all of it
_TYPICAL_GAP = 0.3  # in the times' standard deviations, at which a trend stands in for a walk


def assumed_domain(model: Fitted, drifts: Sequence[Sequence[float]]) -> Extrapolation:
    """Reconstruct the data's range from each column's scale and ramps, as the file has no more.

    The limits are generous, and gaps that the fit saw add no variance, so that the file keeps its
    ordinary answers. Its `drifts` are variances of a walk and of two trends beyond the last time.
    """
    schema, encoder, unit = model.schema, model.schema.encoder, model.schema.targets.link_unit
    limits = np.outer([-1, 1], np.full(encoder.width, _REACH))
    for family in model.blend.families:
        part = family.trunk.design if isinstance(family.trunk, KernelTrunk) else family.trunk
        if isinstance(ramps := getattr(part, "ramps", None), Ramps):
            read = getattr(part, "columns", np.arange(encoder.width))[ramps.column]
            for i in np.unique(read):
                low, high = ramps.low[read == i].min(), ramps.high[read == i].max()
                limits[:, i] = low - (high - low) / 4, high + (high - low) / 4
    limits = limits[:, encoder.starts]
    limits[:, [isinstance(c, CategoryColumn) for c in encoder.columns]] = [[-np.inf], [np.inf]]
    effect, between = measure_effects(encoder, model.blend, _typical_inputs(encoder))
    gap_effect = effect * [column.gap_share == 0 for column in encoder.columns]
    clock = schema.clock and schema.clock.name
    is_time = np.array([column.name == clock for column in encoder.columns], dtype=bool)
    if not unit:  # under a link, a nearer limit would move the predictions too
        limits[1, is_time] = model.horizon
        effect[:, is_time] += np.max(drifts, 0) @ [1 / _TYPICAL_GAP, 1, 1] / SLOPE_ERROR**2
    return Extrapolation(
        limits,
        np.zeros_like(limits),
        is_time,
        effect,
        gap_effect,
        between,
        between,
        unit,
        least_usual_var=_USUAL_VAR,
    )


def _typical_inputs(encoder: Encoder, count: int = 256) -> Annotated[Floats, "rows inputs"]:
    """Draw inputs like the fit's, had the columns been independent."""
    inputs, rng = np.zeros((count, encoder.width)), np.random.default_rng(0)
    for i, column in enumerate(encoder.columns):
        places = encoder.values_of(i)
        if isinstance(column, CategoryColumn):
            shares = np.array(column.shares)
            inputs[:, places] = rng.multinomial(1, shares / shares.sum(), count) - shares
        else:
            inputs[:, places[0]] = rng.uniform(-(3**0.5), 3**0.5, count)
    return inputs


def unfaded(records: Floats, mass: Annotated[Floats, "tasks outputs"], blend: Blend) -> Floats:
    """Rescale the sums of rows that counted for less than one, so that tasks keep their noise."""
    memory, prior_rows = blend.heads.unpack(records, blend.layout), blend.heads.noise_prior_rows
    for sums in memory.sums:
        heads = linear.condition(sums)
        wanted, now = (
            linear.noise_ratio(sums, heads, n, prior_rows) for n in (mass.T, memory.n_rows)
        )
        spent = heads.mean.shape[-1] - (heads.root**2).sum((-1, -2))
        sums[..., -1, -1] += (wanted - now) * (prior_rows + (memory.n_rows - spent).clip(0))
    return blend.heads.pack(memory)
