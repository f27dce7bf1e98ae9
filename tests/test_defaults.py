"""Every public method and command, with its defaults, on every kind of model.

Methods are found by inspection, so a new one is tried too. Each call must answer, unless its kind
of model is listed as one that refuses it.
"""

import inspect
import json
import warnings
from functools import cached_property

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import polytask
from polytask import PolytaskError, PolytaskWarning, cli
from samples import base_table, options_for

# The likelihood of each kind's table, and the options and the columns that it adds.
KINDS = {
    "numbers": ("gaussian", {"likelihood": "auto", "trunk": "auto"}, []),
    "learnt scale": ("lognormal", {"likelihood": "auto"}, []),
    "counts": ("poisson", {}, []),
    "trials": ("binomial", {}, []),
    "amounts": ("tweedie", {}, []),
    "shares": ("beta", {}, []),
    "events": ("lognormal", {"likelihood": "auto", "event": "seen"}, ["seen"]),
    "yes or no": ("bernoulli", {}, []),
    "classes": ("categorical", {}, []),
    "grades": ("ordinal", {}, []),
    "wide": ("gaussian", {}, ["z"]),
    "nested": ("gaussian", {"task": ["region", "task"]}, ["region"]),
    "crossed": ("gaussian", {"crossed": "item"}, ["item"]),
    "constrained": ("gaussian", {"monotonic_cst": {"x": 1}}, []),
    "text": ("gaussian", {"text": "note"}, ["note", "vector"]),
    "series": ("gaussian", {"order_by": "date"}, ["date"]),
    "summed": ("lognormal", {"likelihood": "auto", "order_by": "date", "every": "day"}, ["date"]),
}
ONLY_FOR = {
    "future": {"series", "summed"},
    "forecast": {"series", "summed"},
    "backtest": {"series", "summed"},
    "rank": {"crossed"},
    "words": {"text"},
    "survival": {"events"},
    "median_survival": {"events"},
}
# The error of a censored time is unknown.
NOT_FOR = {"calibrate": {"events"}, "certify": {"events"}, "plan": {"events"}}
# These have tests of their own, or are scikit-learn's.
OTHERS = {"demo", "reproduce", "serve", "fit", "grades_"}


def tables(kind):
    """Rows to fit on, and later ones of new tasks."""
    likelihood, _, columns = KINDS[kind]
    table = base_table(0, 12, likelihood, n_tasks=24)
    row, rng = table.index, np.random.default_rng(0)
    further = {
        "seen": row % 4 > 0,
        "z": table["x"] + rng.normal(size=len(row)),
        "region": row // 12 % 4,
        "item": row % 6,
        "note": [f"{'poor' if y < 0 else 'fine'} item {i}" for i, y in enumerate(table["y"])]
        if kind == "text"
        else None,
        "vector": rng.normal(size=(len(row), 3)).round(3).tolist(),
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(row % 12, "D"),
    }
    if kind == "summed":
        table["x"] = table.groupby("task")["x"].transform("first")
    table = table.assign(**{name: further[name] for name in columns})
    return table[:144], table[144:]


def calls_of(owner, values):
    """Each public member, given its required arguments from `values`."""
    for name, member in inspect.getmembers(type(owner)):
        is_value = isinstance(member, property | cached_property)
        function = getattr(member, "fget", getattr(member, "func", member))
        if name[0] != "_" and getattr(function, "__module__", "").startswith("polytask"):
            if is_value:
                yield name, lambda name=name: getattr(owner, name)
            else:
                yield name, call_of(getattr(owner, name), values | values.get(f"for {name}", {}))


def call_of(function, values):
    needed = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return lambda: function(*(values[parameter.name] for parameter in needed))


def outcomes(calls):
    """The message of each call that is refused."""
    refused = {}
    for name, call in calls:
        try:
            result = None if name in OTHERS else call()
        except PolytaskError as error:
            refused[name] = str(error)
            continue
        assert repr(result)
        if isinstance(result, np.ndarray) and result.dtype.kind == "f":
            assert np.isfinite(result).all(), name
        if hasattr(result, "to_frame"):
            assert json.dumps(result.to_dict(), allow_nan=False), name
            assert result.to_frame().height, name
        plt.close("all")
    return refused


def assert_contributions_add_up(explanation, model, rows):
    if hasattr(model, "classes_"):
        is_graded = model.ordinal is not None
        weights = np.arange(1, 5) if is_graded else np.eye(len(model.classes_))[-1]
        predicted = model.predict_proba(rows) @ weights
    else:
        predicted = model.predict(rows).reshape(len(rows), -1)[:, 0]
    found = explanation.contributions(rows)
    np.testing.assert_allclose(found["prediction"], predicted, atol=1e-9)
    np.testing.assert_allclose(found.drop("prediction").sum_horizontal(), predicted, atol=1e-9)
    # What the parts miss goes to an id, so the inputs are checked apart: they average about 0.
    if rows.index[0] == 0 and not getattr(model, "every", None):
        assert abs(found["x"].mean()) < found["x"].std() / 4


def assert_refused_as_listed(kind, calls):
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        refused, names = outcomes(calls := list(calls)), {name for name, _ in calls}
    listed = {name for name, kinds in ONLY_FOR.items() if kind not in kinds}
    listed |= {name for name, kinds in NOT_FOR.items() if kind in kinds}
    assert set(refused) == listed & names, refused


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("short_searches")
def test_every_method_and_command_answers_or_refuses_clearly(kind, run):
    (likelihood, options, _), (table, new) = KINDS[kind], tables(kind)
    options = {"task": "task", "trunk": "linear"} | options_for(likelihood) | options
    y, estimator = ["y", "z"] if kind == "wide" else "y", polytask.MultiTaskRegressor
    if likelihood in ("bernoulli", "categorical", "ordinal"):
        estimator, _ = polytask.MultiTaskClassifier, options.pop("likelihood", None)
    model = estimator(random_state=0, **options).fit(table, y)
    values = {"model": model, "estimator": clone(model), "X": new, "y": y, "path": "m"}
    values |= {"tasks": model.tasks_[:1], "quantiles": [0.5], "values": [1], "column": "x"}
    values |= {"a": 2, "b": 8, "A": new, "B": table, "row": 0, "old": model, "new": model}
    values |= {f"for {name}": {"column": "task"} for name in ("embedding", "effects", "plot_map")}
    values["for words"] = {"column": "note"}
    explanation = polytask.explain(model, table)
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        for rows in (table, new):
            assert_contributions_add_up(explanation, model, rows)
    rank = {"rank": lambda: model.rank(model.tasks_[0], "item", X=table[["x"]][:1])}
    solve = {"solve": lambda: explanation.solve("x", share=0.5)}
    functions = (
        polytask.certify,
        polytask.monitor,
        polytask.evaluate,
        polytask.plan,
        polytask.compare,
    )
    calls = dict(calls_of(model, values)) | rank | dict(calls_of(explanation, values)) | solve
    calls |= {function.__name__: call_of(function, values) for function in functions}
    calls["backtest"] = lambda: polytask.backtest(model, table, y, steps=2, origins=2)
    calls["distance"] = lambda: polytask.CanonicalDistance(model).kneighbors(new, table)
    with joblib.parallel_config("sequential"):
        assert_refused_as_listed(kind, calls.items())

    def command(name):
        arguments = {"rank": "item --with x.csv", "forecast": "x.csv", "summary": ""}
        arguments |= {"compare": "m new.csv", "predict": "new.csv --contributions"}
        output = "-o n" * (name in ("adapt", "calibrate"))
        if cli.main(f"{name} m {arguments.get(name, 'new.csv')} {output}".split()) == 2:
            raise PolytaskError(name)

    new.to_csv("new.csv", index=False)
    table[["x"]][:1].to_csv("x.csv", index=False)
    names = {each.__name__ for each in cli._COMMANDS} - {
        "evaluate",
        "plan",
        "backtest",
    }  # which refit
    assert_refused_as_listed(kind, ((name, lambda name=name: command(name)) for name in names))
