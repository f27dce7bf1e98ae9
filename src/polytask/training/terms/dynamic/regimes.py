"""Learn the regimes of one level: a few ways to move that together explain all its series.

Each regime has *genes*, the logarithms of its variances and rates. Rounds of random changes
propose them, and the mixture's evidence picks among them, so nothing needs a gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index
from polytask.model.ragged import rank_within
from polytask.model.terms.dynamic import kalman
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.kalman import Robustness, State, Track
from polytask.model.terms.dynamic.level import Level, longest_first, roughness
from polytask.model.terms.dynamic.motion import LEVEL, N_CORE, SHOCK, SLOPE, TREND, Regimes
from polytask.training import tuning

Genes: TypeAlias = Annotated[Floats, "genes regimes"]

# The range of each gene at the start. Variances are relative to a series' roughness.
_RANGES = {
    "noise": (-5.5, -0.5),
    "walk": (-7.0, -0.5),
    "slope": (-9.0, -2.0),
    "trend": (-9.0, -3.0),
    "shock": (-5.0, 0.5),
    "season": (-3.0, 1.5),
    "season drift": (-11.0, -4.5),
    "other season": (-3.0, 1.5),
    "other season drift": (-12.0, -5.0),
    "coefficient drift": (-12.0, -4.0),
    "slope rate": (-4.5, -1.0),
    "shock rate": (-3.0, 0.0),
    "coefficients": (-1.5, 1.0),
    "follows": (-0.2, 1.8),  # not a logarithm; clipped to between 0 and 1
    "own following": (-5.0, -0.5),
}
_N_RELATIVE = 10  # the first genes, which rise and fall with the scale
_LOW, _HIGH = np.array(list(_RANGES.values())).T[..., None]


class Start(NamedTuple):
    """What all regimes share of a new series' state, before their genes."""

    mean: Annotated[Floats, "state"]
    seasons: list[Floats]  # each one's covariance, over the scale
    drifts: list[Floats]
    variance: Annotated[Floats, "state"]  # of the level and of the other coefficients
    size: Annotated[Floats, "state"]  # the mean square of each regressor
    has_parent: bool
    is_first_round: tuple[bool, ...]  # for each season: whether hardly any phase has come twice

    @classmethod
    def guessed(cls, calendar: Calendar, track: Track, prior: Floats, has_parent: bool) -> Start:
        """Guess a start.

        `prior` holds the means and variances of the coefficients after the seasons.
        """
        seasons = [season.prior for season in calendar.seasons]
        mean, variance = np.zeros((2, len(track.loading)))
        rest = slice(N_CORE + sum(map(len, seasons)), len(mean) - has_parent)
        mean[rest], variance[rest] = prior
        mean[-1] += has_parent
        left = track.y - mean @ track.loading
        size = (track.loading**2).mean(1) + 1e-12
        mean[LEVEL] = left.mean()
        variance[LEVEL] = max(left.var() - variance @ size, left.var() / 10, 1e-12)
        drifts, span = [season.drift for season in calendar.seasons], np.ptp(track.time)
        is_first = tuple(bool(span < 1.5 * season.period) for season in calendar.seasons)
        return cls(mean, seasons, drifts, variance, size, has_parent, is_first)

    def regimes(self, genes: Genes) -> Regimes:
        gene, side = dict(zip(_RANGES, np.exp(genes), strict=True)), len(self.mean)
        moves, relative = np.zeros((side, genes.shape[1])), np.zeros((side, side, genes.shape[1]))
        moves[N_CORE:] = np.outer(1 / self.size[N_CORE:], gene["coefficient drift"])
        moves[[LEVEL, SLOPE, SHOCK]] = gene["walk"], gene["slope"], gene["shock"]
        for i, name in ((SLOPE, "slope"), (TREND, "trend"), (SHOCK, "shock")):
            relative[i, i] = gene[name]
        end = N_CORE
        for i, season in enumerate(self.seasons):
            place, name = slice(end, end := end + len(season)), "other season" if i else "season"
            size = gene[name]
            if self.has_parent and self.is_first_round[i]:
                # One round cannot tell a series' own season from noise, so it gets the lesser part.
                size = np.minimum(size, gene["noise"] / 3 / (season.diagonal() @ self.size[place]))
            relative[place, place] = season[..., None] * size
            moves[place] = np.outer(self.drifts[i], gene[f"{name} drift"])
        variance = np.outer(self.variance, gene["coefficients"])
        variance[LEVEL] = self.variance[LEVEL]
        mean = np.repeat(self.mean[:, None], genes.shape[1], 1)
        if self.has_parent:
            mean[-1], variance[-1] = np.log(gene["follows"]).clip(0, 1), gene["own following"]
        absolute = np.eye(side)[..., None] * variance
        parts = (0 * genes[0], gene["noise"], gene["slope rate"], gene["shock rate"])
        return Regimes(*(p[..., None, :] for p in (*parts, moves, mean, relative, absolute)))

    def relearnt(self, state: State, weights: Floats, genes: Genes, is_learnt: Index) -> Start:
        """Take a step of expectation-maximisation, held back as if by a few more series."""
        count, held = len(weights), tuning.PRIOR_SERIES
        gene, seasons, end = dict(zip(_RANGES, np.exp(genes), strict=True)), [], N_CORE
        for i, old in enumerate(self.seasons):
            place, size = slice(end, end := end + len(old)), gene["other season" if i else "season"]
            mean = state.mean[place] * np.sqrt(weights / state.scale / size)
            scatter = np.einsum("isk,jsk->ij", mean, mean)
            scatter += np.einsum("ijsk,sk->ij", state.covariance[place, place], weights / size)
            seasons.append((scatter + held * old) / (count + held))
        mean, variance = self.mean.copy(), self.variance.copy()
        slopes, posterior_var = (
            state.mean[is_learnt],
            state.covariance[is_learnt, is_learnt] * state.scale,
        )
        known = weights * (
            1 - posterior_var / (variance[is_learnt, None, None] * gene["coefficients"])
        )
        known = known.clip(1e-6, None).sum((1, 2))
        shift = ((slopes - mean[is_learnt, None, None]) * weights).sum((1, 2)) / (known + 0.5)
        scatter = (
            ((slopes - (mean[is_learnt] + shift)[:, None, None]) ** 2 + posterior_var) * weights
        ).sum((1, 2))
        mean[is_learnt] += shift
        variance[is_learnt] = (scatter + 2 * variance[is_learnt]) / (count + 2)
        return self._replace(mean=mean, seasons=seasons, variance=variance)


def _sample(track: Track, rows: int, rng: np.random.Generator) -> Track:
    """Sample the latest rows of some of the series."""
    sizes = np.bincount(track.series)
    length = int(np.clip(rows // tuning.FEWEST_SERIES, *tuning.SEARCHED_LENGTH))
    order = rng.permutation(len(sizes))
    chosen = order[: max((np.minimum(sizes, length)[order].cumsum() <= rows).sum(), 1)]
    kept = np.isin(track.series, chosen) & (rank_within(track.series, -track.time) < length)
    return next(longest_first(track.take(kept), len(chosen)))[2]


def _run(regimes: Regimes, track: Track, scales: Floats, robustness: Robustness) -> State:
    state = State.first(regimes, scales)
    kalman.absorb(regimes, state, track, robustness)
    return state


def _chosen(log_fit: Annotated[Floats, "series regimes"], count: int) -> tuple[Index, Floats]:
    """Pick, greedily, the regimes whose even mixture is likeliest, and give their log shares."""
    chosen: list[int] = []
    total = np.full((len(log_fit), 1), -np.inf)
    for _ in range(count):
        gain = np.logaddexp(total, log_fit).sum(0)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        total = np.logaddexp(total, log_fit[:, chosen[-1:]])
    shares = special.softmax(log_fit[:, chosen], 1).sum(0) + 1
    return np.array(chosen), np.log(shares / shares.sum())


def _typical_scale(track: Track) -> tuple[float, float]:
    """Measure the roughness of a typical series, and the rows that it takes to trust one's own."""
    change, count = roughness(track, track.series.max() + 1)
    if not count.any():
        return float(track.y.var() + 1e-6), 4.0
    logs = np.log(change[count > 0])
    centre = np.average(logs, weights=(weight := np.minimum(count[count > 0], 10)))
    between = np.average((logs - centre) ** 2, weights=weight) - 3 / np.median(count[count > 0])
    return float(np.exp(centre)), float(3 / max(between, 0.15))


def learn_level(
    depth: int,
    track: Track,
    start: Start,
    is_learnt: Index,
    n_regimes: int,
    n_knots: int,
    proposals: Sequence[int],
    rng: np.random.Generator,
) -> Level:
    """Search for a level's regimes. `is_learnt` names the coefficients whose prior may move."""
    memory = np.clip(np.bincount(track.series).max() * tuning.MEMORY_SHARE, *tuning.MEMORY_ROWS)
    robustness, trust = Robustness(*tuning.DRIFT_TAILS, 1 - 1 / float(memory)), tuning.REGIME_TRUST
    scale, scale_rows = _typical_scale(track)
    more = (
        1
        if track.series.any()
        else int(np.clip(tuning.LONE_ENTRIES // len(start.mean) ** 2, 1, tuning.LONE_GAIN))
    )
    genes = rng.uniform(_LOW, _HIGH, (len(_RANGES), more * proposals[0]))
    genes[1:_N_RELATIVE, 1] = (2 * _LOW - _HIGH)[1:_N_RELATIVE, 0]  # a series that stands still
    genes[:_N_RELATIVE, 2] = (2 * _LOW - _HIGH)[:_N_RELATIVE, 0]  # and one without noise of its own
    level = Level(depth, start.regimes(genes), robustness, trust, scale, 1.0, scale_rows, n_knots)
    track = _sample(track, tuning.SEARCHED_ENTRIES // (len(start.mean) ** 2 + 100), rng)
    scales = level.first_scales(track, track.series.max() + 1)
    for count in (*proposals[1:], 0):
        state = _run(start.regimes(genes), track, scales, robustness)
        chosen, log_prior = _chosen(trust * state.log_fit, more * n_regimes - 1)
        state, genes = state.under(chosen), genes[:, chosen]
        weights = special.softmax(log_prior + trust * state.log_fit, 1)
        start = start.relearnt(state, weights, genes, is_learnt)
        drifted = np.log(state.scale / scales[:, None]) * (weights + 1e-3)
        genes[:_N_RELATIVE] += drifted.sum(0) / (weights + 1e-3).sum(0)
        parents = genes[:, rng.choice(len(chosen), more * count, p=np.exp(log_prior))]
        changes = rng.normal(0, tuning.MUTATION, parents.shape) * (_HIGH - _LOW)
        changed = parents + changes * (rng.random(parents.shape) < 0.5)
        genes = np.hstack([genes, changed.clip(_LOW - (_HIGH - _LOW), _HIGH + 1)])
    # The likeliest regime gets a twin that believes in lasting steps, which few pasts can show.
    genes = np.column_stack([genes, genes[:, log_prior.argmax()]])
    log_prior = np.append(log_prior + np.log1p(-tuning.JUMP_CHANCE), np.log(tuning.JUMP_CHANCE))
    jumps = np.eye(len(log_prior))[-1:]
    return replace(
        level, regimes=replace(start.regimes(genes), log_prior=log_prior[None], jumps=jumps)
    )
