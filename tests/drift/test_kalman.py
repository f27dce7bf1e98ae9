"""The filter, beside statsmodels and a dense Gaussian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats
from statsmodels.tsa.statespace.mlemodel import MLEModel

from polytask.model.terms.dynamic import kalman, past
from polytask.model.terms.dynamic.kalman import Robustness, State, Track
from polytask.model.terms.dynamic.motion import Regimes, loading_of

NOISE, RATES, MOVES = 0.3, (0.2, 0.7), np.array([0.1, 0.05, 0, 0.4, 0.02])
START, MEAN = np.diag([4, 0.05, 0.01, 0.4, 1]), np.array([1, 0, 0.1, 0, 0.5])
PARTS = (
    np.array(own)[..., None, None] for own in (0.0, NOISE, *RATES, MOVES, MEAN, START, 0 * START)
)
REGIMES = Regimes(*PARTS)


def transition(gap):
    """From the differential equation, by quadrature."""
    change = np.diag([0, -RATES[0], 0, -RATES[1], 0])
    change[0, 1:3] = 1
    diffusion = np.diag(MOVES * [1, 2 * RATES[0], 0, 2 * RATES[1], 1])
    added = integrate.quad_vec(lambda t: (m := linalg.expm(change * t)) @ diffusion @ m.T, 0, gap)
    return linalg.expm(change * gap), added[0]


def track_at(time, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, len(time)))
    loading = loading_of(x[None], rng.uniform(0.5, 2, len(time)))
    return Track(
        np.zeros(len(time), int), time, loading, y.cumsum(), rng.uniform(0.5, 2, len(time)), 0 * y
    )


def noise_of(track):
    return NOISE * track.loading[3] ** 2 / track.weight


def dense(track):
    """The scores' mean and covariance."""
    mean, covariance, means, rows = MEAN, START, [], []
    across = np.zeros((5, 0))
    for gap, z in zip(np.diff(track.time, prepend=track.time[0]), track.loading.T, strict=True):
        move, added = transition(gap)
        mean, covariance = move @ mean, move @ covariance @ move.T + added
        across = np.column_stack([move @ across, covariance @ z])
        means.append(z @ mean)
        rows.append(np.pad(z @ across, (0, len(track.y) - across.shape[1])))
    return np.array(means), np.array(rows) + np.tril(rows, -1).T


def known_scale():
    state = State.first(REGIMES, np.ones(1))
    return state._replace(squares=state.squares * 1e12, mass=state.mass * 1e12)


def test_the_likelihood_the_past_and_the_future_are_a_dense_gaussians():
    track = track_at(np.cumsum([0, 1, 1, 0, 0.3, 5, 1, 2.5, 1, 1, 0.5, 1, 4]))
    (mean, covariance), seen, state = dense(track), track.take(slice(10)), known_scale()
    total = covariance[:10, :10] + np.diag(noise_of(seen))
    gain = np.linalg.solve(total, covariance[:10]).T
    expected, left = mean + gain @ (seen.y - mean[:10]), covariance - gain @ covariance[:10]

    smoothed = kalman.smooth(REGIMES, state, seen, Robustness()).score
    density = stats.multivariate_normal(mean[:10], total).logpdf(seen.y)
    assert state.log_fit.item() - 5 * np.log(2 * np.pi) == pytest.approx(density, abs=1e-7)
    assert_allclose(smoothed, [expected[:10], left.diagonal()[:10]], atol=1e-8)
    later = track.take(slice(10, None))
    found = kalman.forecast(REGIMES, state, later)
    assert_allclose(np.squeeze(found.belief), [expected[10:], left.diagonal()[10:]], atol=1e-8)
    paths = kalman.paths(REGIMES, state, later, 40_000, np.random.default_rng(0))
    assert_allclose(np.cov(paths), left[10:, 10:], rtol=0.04, atol=0.02)


def test_the_likelihood_and_the_state_are_statsmodels():
    track, state = track_at(np.arange(40.0)), known_scale()
    theirs = MLEModel(track.y, k_states=5, k_posdef=5)
    theirs["transition"], theirs["state_cov"] = transition(1)
    theirs["design"], theirs["selection"] = track.loading[None], np.eye(5)
    theirs["obs_cov"] = noise_of(track)[None, None]
    theirs.ssm.initialize_known(MEAN, START)
    result = theirs.ssm.filter()
    kalman.absorb(REGIMES, state, track, Robustness())
    assert state.log_fit.item() - 20 * np.log(2 * np.pi) == pytest.approx(result.llf, abs=1e-7)
    assert_allclose(state.mean.ravel(), result.filtered_state[:, -1], atol=1e-8)
    assert_allclose(state.covariance[..., 0, 0], result.filtered_state_cov[..., -1], atol=1e-8)


def test_knots_keep_the_latest_times_exactly_and_the_earlier_ones_roughly():
    knots, time = past.no_knots(1, 32), np.arange(300.0)
    for now in time:
        knots = past.extended(knots, np.zeros(1, int), np.array([[now], [np.sin(now / 40)], [0]]))
    value, _, gap = past.interpolated(knots, np.zeros(300, int), time)
    assert_allclose(value[-16:], np.sin(time[-16:] / 40))
    assert not gap[-16:].any()
    assert 0.001 < np.abs(value - np.sin(time / 40)).max() < 0.4
