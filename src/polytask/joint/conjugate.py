"""Conjugate gradients with clipped weights (Baxter 4.2.3), for a batch of searches at once."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

# From (restarts, problems, weights) to each one's error, and whether it meets the stopping rule.
Objective = Callable[[Tensor], tuple[Tensor, Tensor]]

_STALL_STEPS, _STALL_GAIN = 5, 1e-4
_MAX_STEPS = 2000
_LINE_TRIALS, _LINE_TOLERANCE = 24, 0.02
_GOLDEN = 0.382


def free_weights(weights: Tensor, gradient: Tensor, limits: Tensor) -> Tensor:
    """A clipped weight is released when going downhill would make it smaller."""
    return (weights.abs() < limits) | (weights * gradient > 0)


def line_search(along: Callable[[Tensor], Tensor], start: Tensor, guess: Tensor) -> Tensor:
    """The steps that minimise `along`, whose value at 0 is `start`. A guess of 0 stays there.

    Each search brackets its minimum, and then closes in by parabolas.
    """
    left = best = torch.zeros_like(start)
    right = at_right = torch.full_like(start, math.inf)
    at_left = at_best = start
    is_open = guess > 0
    for _ in range(_LINE_TRIALS):
        below, above = best - left, right - best
        pull, push = above * (at_left - at_best), below * (at_right - at_best)
        move = (above * pull - below * push) / (2 * (pull + push))
        is_bracketed = (best > 0) & right.isfinite()
        is_open = is_open & ~(is_bracketed & ~(move.abs() > _LINE_TOLERANCE * best))
        if not is_open.any():
            break
        # Parabolas alone can creep towards the minimum from one side.
        is_lopsided = (above > 10 * below) | (below > 10 * above)
        move = torch.where(is_lopsided, _GOLDEN * torch.where(above > below, above, -below), move)
        outside = torch.where(right.isinf(), torch.where(best > 0, 3 * best, guess), right / 4)
        trial = torch.where(is_open, torch.where(is_bracketed, best + move, outside), best)
        value = along(trial).nan_to_num(math.inf)
        wins = is_open & (value < at_best)
        end, at_end = torch.where(wins, best, trial), torch.where(wins, at_best, value)
        to_left = is_open & (wins == (trial > best))
        to_right = is_open & ~to_left
        left, at_left = torch.where(to_left, end, left), torch.where(to_left, at_end, at_left)
        right, at_right = torch.where(to_right, end, right), torch.where(to_right, at_end, at_right)
        best, at_best = torch.where(wins, trial, best), torch.where(wins, value, at_best)
    return best


def conjugate_gradients(objective: Objective, weights: Tensor, limits: Tensor) -> Tensor:
    """Descend until each problem is solved by one restart, or all its restarts have stalled."""
    result, live = weights.clone(), torch.arange(len(weights))
    direction, previous = torch.zeros_like(weights), torch.zeros_like(weights)
    step = 0.01 * weights.norm(dim=-1) + 1e-6  # a longer first trial could jump the nearest minimum
    is_done = torch.zeros_like(step[0], dtype=torch.bool)
    history: deque[Tensor] = deque(maxlen=_STALL_STEPS)
    for _ in range(_MAX_STEPS):
        with torch.enable_grad():
            error, solved = objective(leaf := weights.detach().requires_grad_())
            [gradient] = torch.autograd.grad(error.sum(), leaf)
        error, is_done = error.detach(), is_done | solved.any(0)
        moving = (step > 0) & ~is_done
        if len(history) == _STALL_STEPS:
            moving &= error < (1 - _STALL_GAIN) * history[0]
        history.append(error)
        if not (kept := moving.any(1)).all():
            if not kept.any():
                break
            state = (live, weights, direction, previous, step, gradient, error, moving)
            live, weights, direction, previous, step, gradient, error, moving = (
                part[kept] for part in state
            )
            history = deque((past[kept] for past in history), _STALL_STEPS)

        free = free_weights(weights, gradient, limits)
        gradient = gradient * free
        polak_ribiere = vecdot(gradient, gradient - previous) / vecdot(previous, previous)
        direction = polak_ribiere.nan_to_num(0, 0, 0).clamp_min(0)[..., None] * direction - gradient
        direction, previous = direction * free, gradient
        direction = torch.where(vecdot(direction, gradient)[..., None] < 0, direction, -gradient)
        unit = torch.nn.functional.normalize(direction, dim=-1, eps=1e-30)

        def moved(by: Tensor, start: Tensor = weights, unit: Tensor = unit) -> Tensor:
            return torch.addcmul(start, by[..., None], unit).clamp(-limits, limits)

        with torch.no_grad():
            step = line_search(lambda by: objective(moved(by))[0], error, step * moving)
        result[live] = weights = moved(step)
    return result
