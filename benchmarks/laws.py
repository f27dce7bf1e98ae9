"""What must hold on every table, tried on situations that are drawn around a known truth.

Usage: laws.py [LAW ...] [--seed N] [--draws N]

A law takes a generator, and fails an assertion if it is broken. The tests try a few draws of each,
and this script as many as you ask for.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import polytask

LAWS = {}


def law(function):
    LAWS[function.__name__] = function
    return function


def pick(rng, *options):
    return options[rng.integers(len(options))]


def fit(table, y="y", **options):
    return polytask.MultiTaskRegressor("task", random_state=0, **options).fit(table, y)


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "m"))
        return polytask.load(path)


def panel(n_series, n_steps, step):
    """A table of series and dates, and each row's series and step."""
    series, at = np.indices((n_series, n_steps)).reshape(2, -1)
    dates = pd.date_range("2020-01-06", periods=n_steps, freq=step)
    return pd.DataFrame({"task": series, "date": dates[at]}), series, at


def step_by_step(model, table, at, steps):
    for step in steps:
        model = model.adapt(table[at == step], "y")
    return model


def within(value, low, high, situation):
    assert np.all((low <= value) & (value <= high)), f"{situation}: {np.round(value, 3)}"


@law
def a_trend_passes_round_numbers(rng):
    edge, size, way = pick(rng, (1, 1, 1), (100, 100, 1), (100, 30, 1), (0, 25, -1), (0, 1, -1))
    table, series, at = panel(rng.integers(5, 12), 56, pick(rng, "MS", "W", "D"))
    truth = edge + way * size * (0.015 * (at - 42) + rng.uniform(-0.05, 0.02, 12)[series])
    table["y"] = rng.normal(truth, 0.007 * size)
    # Without a row beyond it, a limit of 0 holds: sales that fall do not turn negative.
    last = pick(rng, 48, 48 if way < 0 else 37)
    model = step_by_step(fit(table[at < 37], order_by="date"), table, at, range(37, last))
    errors = (model.predict(table[at == 52]) - truth[at == 52]) / size
    within(np.abs(errors).mean(), 0, 0.05 if last == 48 else 0.09, (edge, size, last))


@law
def a_lasting_change_is_followed(rng):
    factor, is_common = pick(rng, 0, 0.01, 0.12, 8, 100, -0.5), pick(rng, True, False)
    table, series, at = panel(rng.integers(5, 14), 56, pick(rng, "D", "MS"))
    level = 100 * np.exp(pick(rng, 0.1, 0.7) * rng.normal(size=14))[series]
    has_changed = (at >= 45) & (is_common | (series == 0))
    truth = level * np.where(has_changed, factor, 1)
    are_counts = factor >= 0 and pick(rng, True, False)
    table["y"] = rng.poisson(truth) if are_counts else truth * rng.normal(1, 0.04, len(at))
    model = step_by_step(fit(table[at < 45], order_by="date"), table, at, range(45, 55))
    scale = level * np.where(has_changed, abs(factor - 1), 1)
    errors = ((model.predict(table) - truth) / scale)[at == 55]
    within(np.abs(errors).max(), 0, 0.3 if are_counts else 0.15, (factor, is_common, are_counts))


@law
def a_new_task_may_lie_anywhere(rng):
    task, x, unit = np.arange(360) % 30, rng.uniform(size=360), pick(rng, 0.01, 1, 100)
    logs = 0.4 * rng.normal(size=30)[task] + 0.6 * x + pick(rng, 0.15, 0.5) * rng.normal(size=360)
    y = pick(rng, np.exp(logs), 5 + logs, 1 / (1 + np.exp(-3 * logs)))
    level = unit * y.mean() * pick(rng, -40, -5, 15)
    new = pd.DataFrame(
        {"task": 99, "x": rng.uniform(size=25), "y": level * rng.normal(1, 0.03, 25)}
    )
    model = fit(pd.DataFrame({"task": task, "x": x, "y": unit * y})).adapt(new, "y")
    within(model.predict(new).mean() / level, 0.7, 1.3, (unit, level, model.summary().chosen))


@law
def a_launch_is_no_trend(rng):
    (step, count), age = pick(rng, ("MS", 48), ("W", 90), ("D", 70)), rng.integers(5, 20)
    table, series, at = panel(12, count + 12, step)
    level = pick(rng, 30, 3000) * np.exp(pick(rng, 0, 0.7) * rng.normal(size=12))[series]
    mean, are_counts = level * ((series > 0) | (at >= count - age)), pick(rng, True, False)
    table["y"] = rng.poisson(mean) if are_counts else mean * rng.normal(1, 0.04, len(at))
    likelihood = pick(rng, "auto", "negative_binomial" if are_counts else "auto")
    fitted_to = pick(rng, count, count - age - 2)  # the second has the launch come through adapt
    model = fit(table[at < fitted_to], order_by="date", likelihood=likelihood)
    model = step_by_step(model, table, at, range(fitted_to, count))
    ahead = (at >= count) & (series == 0)
    ratio = model.predict(table[ahead]) / level[ahead]
    within(ratio, 0.65, 1.45, (step, age, are_counts, likelihood, fitted_to))


@law
def batches_do_not_matter(rng):
    every, rate = pick(rng, "day", "week"), pick(rng, 0.3, 4)
    days, start = {"day": 70, "week": 280}[every], pd.Timestamp("2023-01-02")
    count = int(8 * rate * (days + 15))
    since = pd.to_timedelta(np.sort(rng.uniform(0, days + 15, count)), "D").round("s")
    orders = pd.DataFrame({"task": rng.integers(8, size=count), "date": start + since})
    orders = orders.assign(order=np.arange(count), y=rng.uniform(10, 30, count).round(2))
    way = pick(rng, "nights", "windows", "series", "at random")
    night = (since - pd.Timedelta(hours=pick(rng, 0, 6))).days.to_numpy()
    y, key = pick(rng, ("y", None), ("y", "order"), (None, "order"))
    orders = orders[["task", "date", *filter(None, [y, key])]]
    if pick(rng, True, False) and key:
        orders["date"] = orders["date"].dt.normalize()
    first, later = (
        fit(orders[night < days], y, order_by="date", every=every, key=key),
        night >= days,
    )
    batches = {
        "nights": [night == each for each in range(days, days + 15)],
        "windows": [(each - 4 < night) & (night <= each) for each in range(days, days + 15)],
        "series": [later & (orders["task"] == each) for each in range(8)],
        "at random": [later & (np.arange(count) % 3 == each) for each in range(3)],
    }[way]
    model = first
    for rows in batches:
        model = reloaded(model.adapt(orders[rows], y, repeats=None if key else "skip"))
    at_once, situation = first.adapt(orders[later], y), (every, rate, way, y, key)
    ahead = model.future(3)
    assert ahead.equals(at_once.future(3)), situation
    assert (model.task_rows(ahead) == at_once.task_rows(ahead)).all(), situation
    found, truth = (
        model.predict(ahead).mean(),
        (20 if y else 1) * rate * (7 if every == "week" else 1),
    )
    within(found / at_once.predict(ahead).mean(), 0.9, 1.1, situation)
    within(found / truth, 0.7, 1.3, situation)


@law
def a_row_counts_once(rng):
    identity, window = pick(rng, "key", "inputs", "receipt", "date"), pick(rng, 2, 5, 30)
    table, task, night = panel(10, 30, "D")
    table["x"] = rng.uniform(size=300).round(12 if identity == "inputs" else 0)
    table["y"] = (rng.normal(size=10)[task] + table["x"] + rng.normal(0, 0.2, 300)).round(
        pick(rng, 0, 6)
    )
    table["receipt"] = [f"r{i}" for i in range(300)]
    told_by = {"key": ["receipt"], "inputs": []}.get(identity, [identity])
    table = table[["task", "x", "y", *told_by]]
    model = fit(table[night < 15], trunk="linear", key="receipt" if identity == "key" else None)
    for last in [*range(15, 30), 20, 21]:
        batch = table[(last - window < night) & (night <= last)].sample(frac=1, random_state=last)
        model = model.adapt(batch, "y", repeats=None if identity == "key" else "skip")
    within(model.task_rows(table), 30, 30, (identity, window))


@law
def totals_are_kept(rng):
    kind, task = (
        pick(rng, "large losses", "rare", "long tail", "zeros and a tail"),
        np.arange(1200) % 30,
    )
    x, spread = rng.normal(size=1200), 1.5 if "tail" in kind else 0.6
    y = np.exp(7 + 0.3 * rng.normal(size=30)[task] + 0.3 * x + spread * rng.normal(size=1200))
    if kind == "large losses":
        y = np.where(
            rng.random(1200) < pick(rng, 0.003, 0.01, 0.04), rng.uniform(2e5, 4e5, 1200), y
        )
    y *= rng.random(1200) < {"rare": 0.05, "zeros and a tail": 0.7}.get(kind, 1)
    likelihood = pick(rng, "auto", "auto", "gaussian", "lognormal" if y.all() else "tweedie")
    table = pd.DataFrame({"task": task, "x": x, "y": y.round(2)})
    model = fit(table, likelihood=likelihood)
    assert (model.task_rows(table) == 40).all(), (kind, likelihood)
    total = model.predict(table).sum()
    within(total / y.sum(), 0.95, 1.05, (kind, likelihood))
    within(model.sample(table, 600).mean(0).sum() / total, 0.92, 1.08, (kind, likelihood, "draws"))


@law
def a_true_constraint_does_no_harm(rng):
    shape, fan = pick(rng, "step", "product", "counts"), pick(rng, 0, 0.5)
    x, task = rng.normal(size=(900, 4)), np.arange(900) % 15
    a, b, c, d = x.T
    rises = {"step": 3 * np.tanh(3 * a), "product": 3 / (1 + np.exp(-2 * a)) * (2 + np.tanh(b))}
    truth = rises.get(shape, 0.7 * np.tanh(a)) + 0.3 * (b + c + d) + rng.normal(size=15)[task]
    truth = np.exp(2 + truth / 2) if shape == "counts" else truth
    y = rng.poisson(truth) if shape == "counts" else rng.normal(truth, 0.3 * np.exp(fan * a))
    table, columns = pd.DataFrame(x, columns=[*"abcd"]), "abcd"[: rng.integers(1, 5)]
    table, situation = table.assign(task=task, y=y), (shape, fan, columns)
    free, held = (fit(table[:450], monotonic_cst=c) for c in (None, dict.fromkeys(columns, 1)))
    errors = [np.linalg.norm(model.predict(table[450:]) - truth[450:]) for model in (held, free)]
    within(errors[0] / errors[1], 0.5, 1.15, situation)
    top = table[450:].query("a > 0.4")
    within(top["y"].between(*held.predict_interval(top).T).mean(), 0.82, 1, situation)


@law
def a_code_teaches_nothing(rng):
    task, x = np.arange(300) % 30, rng.uniform(0, 10, 300)
    truth = 5 + rng.normal(size=30)[task] + 0.2 * x
    table = pd.DataFrame({"task": task, "x": x, "y": rng.normal(truth, 0.2)})
    code, count = pick(rng, -9999, -99, 999, 99999, 888), pick(rng, 1, 8, 30)
    is_code = rng.permutation(300) < count
    coded = table.assign(y=table["y"].mask(is_code, code))
    is_early = np.arange(300) < pick(rng, 300, 210)
    model = fit(coded[is_early], trunk="linear").adapt(coded[~is_early], "y")
    assert model.summary().size["rows"] == 300 - count, (code, count)
    within(np.sqrt(np.mean((model.predict(table) - truth) ** 2)), 0.03, 0.12, (code, count))


@law
def a_rating_stays_on_its_scale(rng):
    (low, high), task = pick(rng, (1, 5), (0, 2), (0, 10), (-2, 2), (0, 5)), np.arange(600) % 40
    x = rng.normal(size=600)
    score = 0.3 * rng.normal(size=40)[task] + 0.2 * x + rng.normal(pick(rng, 0.5, 0.7), 0.2, 600)
    table = pd.DataFrame(
        {"task": task, "x": x, "y": (low + (high - low) * score.clip(0, 1)).round()}
    )
    model, far = fit(table), table.assign(x=2 * x)
    answers = model.predict(far), model.predict_interval(far, 0.99), model.sample(far, 20)
    within(np.concatenate([each.ravel() for each in answers]), low, high, (low, high))
    within(model.predict(table).mean() - table["y"].mean(), -0.02 * high, 0.02 * high, (low, high))
    drawn = model.sample(table[:40], 4000).mean(0)
    within((drawn - model.predict(table[:40])) / (high - low), -0.02, 0.02, (low, high, "draws"))


@law
def the_calendar_goes_on(rng):
    days = pd.date_range(
        pd.Timestamp("2020-01-01") + pd.Timedelta(days=rng.integers(900)), periods=1400
    )
    week, weekday = (days.day - 1) // 7, days.day_of_week == rng.integers(5)
    kinds = {
        "some weekdays": days.day_of_week.isin(rng.choice(7, rng.integers(2, 7), replace=False)),
        "an nth weekday": weekday & (week == rng.integers(4)),
        "a last weekday": weekday & (days.days_in_month - days.day < 7),
        "a first and a third weekday": weekday & week.isin([0, 2]),
        "every four weeks": np.arange(1400) % 28 == 0,
    }
    dates = days[kinds[kind := pick(rng, *kinds)]][: (count := rng.integers(14, 37)) + 6]
    table = pd.DataFrame({"task": np.arange(4).repeat(count), "date": np.tile(dates[:count], 4)})
    model = fit(table.assign(y=rng.normal(50, 3, len(table))), order_by="date", trunk="linear")
    found = reloaded(model).future(6).filter(task=0)["date"].to_list()
    assert found == [day.date() for day in dates[count:]], (kind, count)


@law
def a_closed_day_is_closed_once(rng):
    import holidays

    country, end = pick(rng, "DE", "US", "GB"), pick(rng, "2021-12-01", "2022-04-15", "2022-12-01")
    days = pd.date_range(
        end=pd.Timestamp(end) + pd.Timedelta(days=44), periods=rng.integers(400, 800)
    )
    is_holiday = np.isin(days.date, [*holidays.country_holidays(country, years=range(2019, 2024))])
    truth = np.tile(np.where(is_holiday | (days.day_of_week > 4), 100, 200), 5)
    table = pd.DataFrame({"task": np.arange(5).repeat(len(days)), "date": np.tile(days, 5)})
    table["y"], is_past = rng.normal(truth, 4), table["date"] < end
    found = fit(table[is_past], order_by="date", holidays=country).predict(table[~is_past])
    within(np.abs(found - truth[~is_past]).max(), 0, 12, (country, end, len(days)))


@law
def survival_is_kaplan_and_meiers(rng):
    size = pick(rng, 1200, 2000)
    table = pd.DataFrame({"task": np.arange(size) % 12, "arm": rng.integers(2, size=size)})
    arm = table["arm"].to_numpy()
    kinds = {
        "some never have it": np.where(
            rng.random(size) < 0.4 + 0.2 * arm, 99, rng.gamma(2, 1, size)
        ),
        "curves cross": 6 * rng.weibull(np.where(arm, 2.2, 0.8)),
        "whole periods": rng.geometric(0.25 + 0.15 * arm),
        "events on day 0": rng.exponential(2.5 + 2 * arm) // 1,
    }
    time, end = kinds[kind := pick(rng, *kinds)], rng.integers(8, 30, size)
    table = table.assign(y=np.minimum(time, end), seen=time <= end)
    model, at = fit(table, event="seen"), [0, 1, 3, 6, 12]
    for _, rows in table.groupby("arm"):
        theirs = stats.ecdf(stats.CensoredData.right_censored(rows["y"], ~rows["seen"])).cdf
        within(model.predict_cdf(rows, at).mean(0) - theirs.evaluate(at), -0.05, 0.05, kind)


@law
def the_order_of_ids_does_not_matter(rng):
    shape = pick(rng, (5, 14, 12), (12, 7, 16))
    (shop, good, _), spreads = np.indices(shape).reshape(3, -1), rng.permutation([1.0, 0.3])
    table = pd.DataFrame({"shop": shop, "good": good, "price": rng.uniform(1, 3, len(shop))})
    y = rng.normal(-table["price"], 0.3)
    for code, spread in zip((shop, good), spreads, strict=True):
        level, slope = rng.normal(0, spread, (2, code.max() + 1))[:, code]
        y += level + slope / 2 * (table["price"] - 2)
    one, other = (
        polytask.MultiTaskRegressor(ids, random_state=0).fit(table, y).predict_interval(table)
        for ids in (["shop", "good"], ["good", "shop"])
    )
    within(np.abs(one - other).max(), 0, 1e-9, (shape, spreads))


def holds(name, seed):
    with warnings.catch_warnings(action="ignore", category=polytask.PolytaskWarning):
        LAWS[name](np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", default=list(LAWS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--draws", type=int, default=20)
    options, n_broken = parser.parse_args(), 0
    for name in options.laws:
        broken = []
        for draw in range(options.draws):
            try:
                holds(name, [options.seed, draw])
            except (AssertionError, polytask.PolytaskError) as error:
                broken.append(f"\n    draw {draw}: {error}")
        print(f"{name}: {options.draws - len(broken)} of {options.draws}", *broken, flush=True)
        n_broken += len(broken)
    return int(n_broken > 0)


if __name__ == "__main__":
    sys.exit(main())
