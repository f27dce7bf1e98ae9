"""Shapley values against rows of a background (Shapley, 1953; Štrumbelj and Kononenko, 2014)."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask


class Design(NamedTuple):
    """The blends of a row with the background, and how their answers add up to its values."""

    own: Annotated[Mask, "blends players"]  # the players that take the row's own values
    partner: Annotated[Index, "blends"]  # the background's row, which gives the others
    weights: Annotated[Floats, "blends players"]


def exact(n_players: int, n_partners: int) -> Design:
    """Try every coalition with every partner."""
    own = (np.arange(2**n_players)[:, None] >> np.arange(n_players)) % 2 == 1
    others = own.sum(1, keepdims=True) - own
    weights = np.where(own, 1, -1) / (n_players * special.comb(n_players - 1, others))
    partner = np.arange(n_partners).repeat(len(own))
    return Design(
        np.tile(own, (n_partners, 1)), partner, np.tile(weights, (n_partners, 1)) / n_partners
    )


def sampled(n_players: int, n_partners: int) -> Design:
    """Give each pair of partners one order of the players, and the next pair its reverse."""
    turns = np.random.default_rng(0).random((n_partners, n_players)).argsort(1)
    place = np.arange(n_partners)[:, None]
    turns = np.where(place % 4 < 2, first := turns[place[:, 0] // 4], n_players - 1 - first)
    size = np.arange(n_players + 1)[:, None]
    own, weights = (
        turns[:, None] < size,
        1.0 * (turns[:, None] == size - 1) - (turns[:, None] == size),
    )
    partner = np.arange(n_partners).repeat(n_players + 1)
    return Design(np.concatenate(own), partner, np.concatenate(weights) / n_partners)


def stratified(
    blocks: list[Annotated[Floats, "rows width"]], count: int
) -> Annotated[Index, "blocks count"]:
    """Choose each column's rows for a small background.

    Its values are evenly spaced quantiles, in the order that a sample of whole rows has. Each row
    is followed by its mirror image, so that their errors cancel. So a few rows keep each column's
    distribution, and most of the ties between columns.
    """
    n_rows, half, found = len(blocks[0]), count // 2, []
    if count >= n_rows:
        return np.tile(np.arange(n_rows), (len(blocks), 1))
    sample = np.random.default_rng(0).permutation(n_rows)[:half]
    for order in (np.lexsort(block.T[::-1]) for block in blocks):
        side = order.argsort()[sample] - n_rows / 2 + 0.25
        away = np.sign(side) * (np.abs(side).argsort().argsort() + 0.5) / (2 * half)
        found.append(order[(n_rows * (0.5 + np.outer(away, [1, -1]))).astype(np.intp).ravel()])
    return np.array(found)
