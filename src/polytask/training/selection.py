"""Choose the blend and the head rules on rows and tasks that the trunks were kept from."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytask.model.blend import Blend, Forecast, HeadRules, Memory, mix
from polytask.model.likelihoods.base import Belief
from polytask.training.folds import Trial

_NOISE_PRIOR_ROWS = (3.0, 8.0, 24.0, 100.0)
_FORGETTING = (0.7, 2.0, 5.0)  # per standard deviation of time
_MIN_GAIN = 0.003  # in the log of the loss, to leave a simpler rule
# Towards an even blend: the kernel's scales have seen the held-out rows, and the network has not.
_EVEN_PULL = 0.01
_SHARES = np.linspace(0, 1, 11)


class Validation(NamedTuple):
    """Held-out forecasts, (folds, outputs, rows), from which intervals are calibrated."""

    trial: Trial
    forecast: Forecast
    memory: Memory
    prior: Forecast  # had no task any rows


class Selection:
    """`blend` has one member for each fold, in each of one or two families."""

    def __init__(self, blend: Blend, trial: Trial) -> None:
        self._blend, self._trial = blend, trial
        self._scores = blend.scores(trial.rows)
        self._memories: dict[float, Memory] = {}

    def choose(self) -> tuple[list[float], HeadRules, Validation]:
        rows = self._trial.rows
        rules = HeadRules()
        loss, weights = self._weigh(rules)
        changes = []
        if np.ptp(rows.time) > 0:
            changes += [{"forgetting": rate} for rate in _FORGETTING]
        if continuous := bool(self._blend.likelihood.is_continuous(rows).any()):
            changes.append({"distrust_noisy_tasks": True})
        for change in changes:
            other = replace(rules, **change)  # type: ignore[arg-type]
            other_loss, other_weights = self._weigh(other)
            if other_loss < loss - _MIN_GAIN:
                rules, loss, weights = other, other_loss, other_weights
        if continuous:
            options = [replace(rules, noise_prior_rows=count) for count in _NOISE_PRIOR_ROWS]
            rules = min(options, key=lambda r: self._log_loss(mix(self._forecasts(r), weights)))

        memory = self._memory(rules)
        empty = Memory(tuple(0 * sums for sums in memory.sums), *memory[1:])
        forecast, prior = (
            mix(self._forecasts(rules, m), weights)
            for m in (memory, empty._replace(mass=0 * memory.mass))
        )
        return weights.tolist(), rules, Validation(self._trial, forecast, memory, prior)

    def _memory(self, rules: HeadRules) -> Memory:
        if rules.forgetting not in self._memories:
            blend, trial = replace(self._blend, rules=rules), self._trial
            self._memories[rules.forgetting] = blend.remember(
                trial.rows, self._scores, shown=trial.shown
            )
        return self._memories[rules.forgetting]

    def _forecasts(self, rules: HeadRules, memory: Memory | None = None) -> Forecast:
        """(families, folds, outputs, rows)."""
        blend = replace(self._blend, rules=rules)
        each = blend.forecasts(self._trial.rows, self._scores, memory or self._memory(rules))
        return Forecast(*map(torch.stack, zip(*each, strict=True)))

    def _weigh(self, rules: HeadRules) -> tuple[float, Tensor]:
        """The least held-out loss under these rules, and the families' weights that reach it."""
        forecasts, rows = self._forecasts(rules), self._trial.rows
        options = [[1.0]] if len(forecasts.mean) == 1 else [[1 - s, s] for s in _SHARES]
        losses = []
        for weights in options:
            mean, var, noise = mix(forecasts, rows.y.new_tensor(weights))
            loss = self._trial.score(self._blend.likelihood.loss(rows, Belief(mean, var), noise))
            losses.append(loss + _EVEN_PULL * (weights[0] - 0.5) ** 2)
        return min(losses), rows.y.new_tensor(options[int(np.argmin(losses))])

    def _log_loss(self, forecast: Forecast) -> float:
        """The Gaussian log loss of held-out rows, up to one scale that calibration will set."""
        rows = self._trial.rows
        held = (1 - self._trial.shown) * rows.observed * self._blend.likelihood.is_continuous(
            rows
        ) > 0
        var = forecast.var + forecast.noise / rows.weight
        squares = (rows.y - forecast.mean) ** 2 / var
        return float((squares[held].mean() + 1e-12).log() + var[held].log().mean())
