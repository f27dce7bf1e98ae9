"""The PAC-Bayes-kl bound (Seeger; Maurer) for a Gaussian over a linear head."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from polytask import checks
from polytask.bounds.means import kl_inverse
from polytask.bounds.records import INDEPENDENT_ROWS, Bound
from polytask.checks import Floats
from polytask.errors import PolytaskError


def pac_bayes_upper(
    *, gibbs_risk: float, kl: float, n: int, delta: float, n_priors: int = 1
) -> Bound:
    """Bound the risk of a head drawn from a posterior, which may be fitted to these rows.

    For the Gaussian's mean as a head, double the bound.

    Args:
        gibbs_risk: The drawn head's mean loss on the rows.
        kl: KL(posterior ‖ prior).
        n: The number of rows.
        delta: The chance that the bound may fail.
        n_priors: The number of priors that this one was chosen from.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.pac_bayes_upper(gibbs_risk=0.1, kl=5, n=1000, delta=0.05)
        >>> round(bound.value, 3)
        0.153
    """
    risk, n = checks.at_most("gibbs_risk", gibbs_risk), checks.count("n", n)
    choices = math.log(2 * checks.count("n_priors", n_priors)) + math.log(n) / 2
    cost = checks.non_negative("kl", kl) + choices - math.log(checks.fraction("delta", delta))
    upper = kl_inverse(risk, cost / n)
    terms = {"observed": risk, "slack": upper - risk, "kl": float(kl)}
    assumptions = (INDEPENDENT_ROWS, "The features and the prior come from other tasks.")
    return Bound("Expected loss of a drawn head at most", upper, 1.0, delta, terms, assumptions)


def gaussian_kl(
    mean: ArrayLike, covariance: ArrayLike, prior_mean: ArrayLike, prior_covariance: ArrayLike
) -> float:
    """Compute KL(posterior ‖ prior) between two Gaussians.

    Args:
        mean: The posterior's mean.
        covariance: Its covariance.
        prior_mean: The prior's mean.
        prior_covariance: Its covariance.

    Returns:
        The divergence, in nats.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.gaussian_kl([1], [[1]], [0], [[1]]), 2)
        0.5
    """
    mu, mu0 = checks.array("mean", mean), checks.array("prior_mean", prior_mean)
    root, root0 = _root("covariance", covariance), _root("prior_covariance", prior_covariance)
    checks.same_length(mean=mu, covariance=root, prior_mean=mu0, prior_covariance=root0)
    whitened = np.linalg.solve(root0, np.column_stack([root, mu - mu0]))
    log_ratio = np.log(root0.diagonal()).sum() - np.log(root.diagonal()).sum()
    return max(float((np.square(whitened).sum() - len(mu)) / 2 + log_ratio), 0.0)


def _root(name: str, covariance: ArrayLike) -> Floats:
    matrix = checks.array(name, covariance, axes=2)
    try:
        root = np.linalg.cholesky(matrix)
        if np.abs(matrix - matrix.T).max() <= 1e-8 * matrix.max():
            return np.asarray(root, dtype=np.float64)
    except np.linalg.LinAlgError:
        pass
    raise PolytaskError(f"{name} must be symmetric and positive definite.")


def _paired(name: str, means: ArrayLike, deviations: ArrayLike) -> tuple[Floats, Floats]:
    mean, deviation = checks.array(name, means), checks.non_negative_array("deviations", deviations)
    checks.same_length(**{name: mean}, deviations=deviation)
    return mean, deviation


def gibbs_error(margins: ArrayLike, deviations: ArrayLike) -> Floats:
    """Compute each row's chance of an error, if label × score is Gaussian.

    Args:
        margins: The means of label × score.
        deviations: Their standard deviations.

    Returns:
        One chance for each row. A zero score is an error.

    Examples:
        >>> from polytask import bounds
        >>> bounds.gibbs_error([0, 1], [1, 1]).round(2)
        array([0.5 , 0.16])
    """
    margin, deviation = _paired("margins", margins, deviations)
    with np.errstate(all="ignore"):
        return np.where(deviation > 0, special.ndtr(-margin / deviation), margin <= 0)


def gibbs_clipped_square(residuals: ArrayLike, deviations: ArrayLike, *, clip: float) -> Floats:
    """Compute each row's E min(residual², clip²) / clip², if the residual is Gaussian.

    Args:
        residuals: The residuals' means.
        deviations: Their standard deviations.
        clip: The largest error that counts.

    Returns:
        One loss from 0 to 1 for each row.

    Examples:
        >>> from polytask import bounds
        >>> bounds.gibbs_clipped_square([0, 1], [1, 1], clip=3).round(2)
        array([0.11, 0.22])
    """
    a, sd = _paired("residuals", residuals, deviations)
    clip = checks.positive("clip", clip)
    with np.errstate(all="ignore"):
        a, sd = (np.minimum(part / clip, 1e100) for part in (np.abs(a), sd))
        low, high = (np.clip((edge - a) / sd, -40, 40) for edge in (-1, 1))
        inside = special.ndtr(high) - special.ndtr(low)
        at_low, at_high = (np.exp(-(z**2) / 2) / math.sqrt(math.tau) for z in (low, high))
        square = (a**2 + sd**2) * inside + 2 * a * sd * (at_low - at_high)
        square += sd**2 * (low * at_low - high * at_high)
        # The terms cancel badly far above the clip; the true value is always in this range.
        expected = 1 - inside + np.clip(np.nan_to_num(square, nan=1.0), 0, inside)
        return np.where(sd > 0, expected, np.minimum(a, 1) ** 2)
