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
    """On the risk of a head drawn from the posterior, which may be fitted to these n rows.

    For the Gaussian's mean as a head, double the bound.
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
    """KL(posterior ‖ prior)."""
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
    """Each row's chance of an error, if label × score is Gaussian. A zero score is an error."""
    margin, deviation = _paired("margins", margins, deviations)
    with np.errstate(all="ignore"):
        return np.where(deviation > 0, special.ndtr(-margin / deviation), margin <= 0)


def gibbs_clipped_square(residuals: ArrayLike, deviations: ArrayLike, *, clip: float) -> Floats:
    """Each row's E min(residual², clip²) / clip², if the residual is Gaussian."""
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
