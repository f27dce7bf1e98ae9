"""Small tables and tensors with a known truth."""

import json
import os
import re
import subprocess

import numpy as np
import pandas as pd
from scipy import special

from polytask import MultiTaskClassifier, MultiTaskRegressor
from polytask.model.rows import Rows


def grid(n_tasks, n_rows, seed=0, prefix="t"):
    """A table with a task and one feature, each row's task number, and the generator."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    names = [f"{prefix}{i}" for i in task]
    return pd.DataFrame({"task": names, "x": rng.uniform(-2, 2, len(task))}), task, rng


def curve_tasks(n_tasks, n_rows, seed=0, prefix="t", noise=0.1):
    """y = x + a · sin(2x) + b, with a and b standard normal for each task."""
    table, task, rng = grid(n_tasks, n_rows, seed, prefix)
    a, b = rng.normal(size=(2, n_tasks))[:, task]
    truth = table["x"] + a * np.sin(2 * table["x"]) + b
    return table.assign(y=truth + noise * rng.normal(size=len(task)))


def yes_no_tasks(n_tasks, n_rows, seed=0, prefix="t"):
    table, task, rng = grid(n_tasks, n_rows, seed, prefix)
    score = 1.5 * table["x"] + 1.5 * rng.normal(size=n_tasks)[task]
    return table.assign(y=np.where(score + rng.logistic(size=len(task)) > 0, "yes", "no"))


def first_rows(table, count):
    """Each task's first rows, and the rest."""
    first = table.groupby("task").cumcount() < count
    return table[first], table[~first]


def rmse(model, rows):
    return float(np.sqrt(np.mean((model.predict(rows) - rows["y"]) ** 2)))


def core_rows(sizes, y, inputs=None, input=None):
    task = np.repeat(np.arange(len(sizes)), sizes)
    y = np.atleast_2d(np.asarray(y, float))
    return Rows(
        inputs=np.zeros((len(task), 1)) if inputs is None else inputs,
        input=np.arange(len(task)) if input is None else input,
        task=task,
        y=y,
        observed=np.ones_like(y),
        offset=np.zeros_like(y),
        part=np.zeros(y.shape, int),
        weight=np.ones(len(task)),
        time=np.zeros(len(task)),
        origin=np.arange(len(task)),
    )


def base_table(seed=0, n_rows=10, likelihood="gaussian", n_tasks=30):
    """x uniform on 0..10, and a score of the task's effect + 0.2 x. Seeds share their tasks."""
    rng, task = np.random.default_rng([1, seed]), np.repeat(np.arange(n_tasks), n_rows)
    x = rng.uniform(0, 10, len(task))
    score = np.random.default_rng(0).normal(size=n_tasks)[task] + 0.2 * x
    noisy = score + 0.2 * rng.normal(size=len(task))
    y = {
        "lognormal": np.exp(noisy),
        "poisson": rng.poisson(np.exp(score)),
        "negative_binomial": rng.poisson(np.exp(noisy)),
        "bernoulli": score - 1 + rng.logistic(size=len(task)) > 0,
        "categorical": np.digitize(score + rng.logistic(size=len(task)) / 2, [0.5, 1.5]),
    }.get(likelihood, noisy)
    columns = FURTHER_KINDS[likelihood](score - 1, rng) if likelihood in FURTHER_KINDS else {"y": y}
    return pd.DataFrame({"task": [f"t{i}" for i in task], "x": x} | columns)


def _successes(score, rng):
    trials, chance = rng.integers(5, 40, len(score)), special.expit(score)
    return {"trials": trials, "y": rng.binomial(trials, rng.beta(30 * chance, 30 - 30 * chance))}


def _amounts(score, rng):
    """Of power 1.5 and dispersion 1."""
    return {"y": rng.gamma(rng.poisson(2 * np.exp(score / 2)), np.exp(score / 2) / 2)}


def _shares(score, rng):
    mean, end = special.expit(score), np.digitize(score + rng.logistic(size=len(score)), [-4, 4])
    return {"y": np.where(end == 1, rng.beta(20 * mean, 20 - 20 * mean), end / 2)}


def _censored(score, rng, shown=np.positive):
    y = score + 0.3 * rng.normal(size=len(score))
    status = np.select([y < -1.5, y > 1], ["left", "right"], "none")
    return {"status": status, "y": shown(y.clip(-1.5, 1))}


def _times(score, rng):
    time, end = np.exp(score / 2) * rng.weibull(4, len(score)), rng.uniform(1, 9, len(score))
    return {"status": np.where(time <= end, "none", "right"), "y": np.minimum(time, end)}


FURTHER_KINDS = {
    "hazards": _times,
    "binomial": _successes,
    "tweedie": _amounts,
    "beta": _shares,
    "ordinal": lambda score, rng: {"y": np.digitize(rng.normal(score, 0.5), [-1, 0, 0.4])},
    "censored gaussian": _censored,
    "censored lognormal": lambda score, rng: _censored(score, rng, np.exp),
}


def options_for(likelihood):
    """The arguments, and with two dashes the flags, that go with `base_table`."""
    if likelihood.startswith("censored"):
        return {"likelihood": likelihood.split()[1], "censored": "status"}
    return {
        "binomial": {"likelihood": likelihood, "exposure": "trials"},
        "ordinal": {"ordinal": [0, 1, 2, 3]},
        "hazards": {"likelihood": "auto", "event": "status=none"},
    }.get(likelihood, {"likelihood": likelihood})


def base_model(table, likelihood="gaussian", **options):
    options = (
        {"task": "task", "trunk": "kernel", "random_state": 0} | options_for(likelihood) | options
    )
    if likelihood in ("bernoulli", "categorical", "ordinal"):
        options.pop("likelihood", None)
        return MultiTaskClassifier(**options).fit(table, "y")
    return MultiTaskRegressor(**options).fit(table, "y")


def coverage(model, rows):
    return rows["y"].between(*model.predict_interval(rows).T).mean()


def schools(seed=0, regions=6, rater=0, raters=12):
    """Three classes of six pupils in each of a region's three schools. Seeds share their groups."""
    rng, truth = np.random.default_rng([1, seed]), np.random.default_rng(0).normal(size=(5, 3000))
    task = np.repeat(np.arange(9 * regions), 6)
    school, region, judge = task // 3, task // 9, rng.integers(raters, size=len(task))
    x = rng.uniform(-2, 2, len(task))
    score = truth[0, region] + 0.7 * truth[1, school] + 0.4 * truth[2, task]
    score += (0.5 + 0.3 * truth[3, school]) * x + rater * truth[4, judge]
    ids = {
        "region": ("r", region),
        "school": ("s", school % 3),
        "task": ("c", task % 3),
        "rater": ("j", judge),
    }
    table = pd.DataFrame({name: [f"{a}{i}" for i in code] for name, (a, code) in ids.items()})
    return table.assign(x=x, y=score + 0.5 * rng.normal(size=len(task)))


def stores(n_tasks=12, n_steps=60, seed=0, common=1.0, step="MS", period=12):
    """Walks around a common walk and a common season, in regions of four, with a price."""
    rng, shape = np.random.default_rng(seed), (n_tasks, n_steps)
    shared = rng.normal(0, 0.1, n_steps).cumsum() + np.sin(2 * np.pi * np.arange(n_steps) / period)
    price, task = rng.normal(size=shape), np.arange(n_tasks).repeat(n_steps)
    score = rng.normal(size=(n_tasks, 1)) + rng.normal(0, 0.05, shape).cumsum(1) + common * shared
    columns = {"region": [f"r{i // 4}" for i in task], "task": [f"t{i}" for i in task]}
    columns["date"] = np.tile(pd.date_range("2015-01-01", periods=n_steps, freq=step), n_tasks)
    columns |= {"price": price.ravel(), "score": score.ravel()}
    return pd.DataFrame(columns).assign(y=score.ravel() + rng.normal(0, 0.1, len(task)))


def in_a_browser(html, tmp_path):
    probe = """<script>onload = () => { document.title = JSON.stringify({
        drawn: [...document.images].map(image => image.naturalWidth > 0),
        fetched: performance.getEntriesByType("resource").length,
        overflows: document.documentElement.scrollWidth > innerWidth,
        heading: document.querySelector("h1").innerText,
        named: document.body.innerText.includes("<b>x</b>")}) }</script>"""
    (tmp_path / "page.html").write_text(html + probe, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-background-networking --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)  # Chromium refuses to sandbox root
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", "--window-size=500,800"]
    page = subprocess.check_output([*command, (tmp_path / "page.html").as_uri()], text=True)
    return json.loads(re.search("<title>(.*)</title>", page)[1])
