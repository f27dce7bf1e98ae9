"""Survival by a hazard in each interval, against SciPy's Kaplan-Meier and against quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from polytask import MultiTaskRegressor, PolytaskError
from polytask.model.likelihoods.survival import Curves, Intervals

TIMES = {
    "smooth": lambda rng, n: 4 * rng.weibull(1.5, n),
    "whole periods": lambda rng, n: rng.geometric(0.3, n).astype(float),
    "day 0": lambda rng, n: np.floor(rng.exponential(3, n)),
    "plateau": lambda rng, n: np.where(rng.random(n) < 0.6, 1e6, rng.exponential(1.5, n)),
}


def follow(kind, n=2000, end=12.0, seed=0):
    rng = np.random.default_rng(seed)
    time, last = TIMES[kind](rng, n), np.ceil(rng.uniform(end / 3, end, n))
    return np.minimum(time, last), time <= last


def curves_of(kind):
    intervals = Intervals.of(*follow(kind))
    return Curves(intervals, intervals.hazard[:, None] * [1, 0.5, 3])


@pytest.mark.parametrize("kind", TIMES)
def test_the_baseline_is_kaplan_and_meiers_curve(kind):
    (time, seen), at = follow(kind), [0, 1, 2, 3.5, 5, 9]
    theirs = stats.ecdf(stats.CensoredData.right_censored(time, ~seen)).sf.evaluate(at)
    assert_allclose([curves_of(kind).beyond(each)[0] for each in at], theirs, atol=0.012)


@pytest.mark.parametrize("kind", TIMES)
def test_a_restricted_mean_is_the_area_under_the_curve(kind):
    curves, grid = curves_of(kind), np.linspace(0, 10, 4001)
    area = integrate.trapezoid([curves.beyond(each) for each in grid], grid, axis=0)
    assert_allclose(curves.mean(10.0), area, atol=0.003)


@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize("share", [0.9, 0.7, 0.3])
def test_a_quantile_is_where_the_curve_passes_its_level(kind, share):
    time = (curves := curves_of(kind)).reaching(-np.log(share))
    assert (curves.beyond(time + 1e-6) <= share + 1e-6).all()
    assert (curves.beyond(time - 1e-6) >= share - 1e-6).all()


def patients(end):
    time, seen = follow("smooth", 400, end)
    return pd.DataFrame({"site": np.arange(400) % 8, "time": time, "seen": seen})


def test_a_far_longer_follow_up_asks_for_a_refit():
    model = MultiTaskRegressor("site", event="seen", trunk="linear").fit(patients(2), "time")
    with pytest.raises(PolytaskError, match=r"far beyond the fit's longest time, 2.*Refit"):
        model.adapt(patients(12), "time", replace=True)
    later = model.adapt(patients(3), "time", replace=True)
    assert 1 - later.predict_cdf(patients(3), [1.5]).mean() == pytest.approx(0.795, abs=0.04)


def test_a_time_below_0_is_refused_by_its_row():
    table = patients(12).assign(time=lambda d: d["time"].mask(d.index == 4, -1))
    with pytest.raises(PolytaskError, match=r"row 4: a time to an event cannot be below 0"):
        MultiTaskRegressor("site", event="seen").fit(table, "time")
