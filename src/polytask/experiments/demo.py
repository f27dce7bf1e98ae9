"""Life expectancy in countries that the model has never seen, from three years of each."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources

import numpy as np
import polars as pl

from polytask.assess.evaluate import evaluate
from polytask.assess.evaluation import Evaluation
from polytask.estimators.regressor import MultiTaskRegressor

CREDIT = "Data: Gapminder Foundation, CC-BY."
SHOTS = 3
COLUMNS = ("country", "continent", "year", "lifeExp")
_HELD_OUT = 42


def gapminder() -> pl.DataFrame:
    return pl.read_csv(resources.files(__package__).joinpath("gapminder.csv").read_bytes())


@dataclass(frozen=True)
class Demo:
    n_trained: int
    rows: pl.DataFrame  # of the held-out countries, with `shown`, `prediction`, `lower`, `upper`
    errors: dict[str, float]  # root mean squared, on the rows not shown
    coverage: float


def run_demo(seed: int = 0, *, verbose: bool = False) -> Demo:
    table, rng = gapminder().select(COLUMNS), np.random.default_rng(seed)
    countries = table["country"].unique().sort().to_numpy()
    is_held = pl.col("country").is_in(rng.choice(countries, _HELD_OUT, replace=False).tolist())
    train, held = table.filter(~is_held), table.filter(is_held)
    held = held.with_columns(shown=pl.Series(rng.random(len(held))))
    held = held.with_columns(pl.col("shown").rank().over("country") <= SHOTS)
    support, hidden = held.filter("shown").select(COLUMNS), ~held["shown"].to_numpy()

    model = MultiTaskRegressor("country", random_state=seed, verbose=verbose).fit(train, "lifeExp")
    adapted = model.adapt(support, "lifeExp")
    pooled = MultiTaskRegressor(random_state=seed, verbose=verbose)
    pooled.fit(pl.concat([train, support]).drop("country"), "lifeExp")
    predictions = {
        "polytask": adapted.predict(held),
        "one pooled model": pooled.predict(held),
        "each country's own line": _own_lines(support, held),
    }

    actual, (lower, upper) = held["lifeExp"].to_numpy(), adapted.predict_interval(held).T
    return Demo(
        n_trained=len(model.tasks_),
        rows=held.with_columns(prediction=predictions["polytask"], lower=lower, upper=upper),
        errors={
            name: float(np.sqrt(np.mean((predicted - actual)[hidden] ** 2)))
            for name, predicted in predictions.items()
        },
        coverage=float(((lower <= actual) & (actual <= upper))[hidden].mean()),
    )


def evaluate_demo(seed: int = 0, *, verbose: bool = False) -> Evaluation:
    estimator, table = MultiTaskRegressor("country", random_state=seed), gapminder().select(COLUMNS)
    return evaluate(estimator, table, "lifeExp", shots=(0, 1, 3, 5), n_jobs=-1, verbose=verbose)


def _own_lines(support: pl.DataFrame, rows: pl.DataFrame) -> np.typing.NDArray[np.float64]:
    lines = support.group_by("country").agg(
        slope=pl.cov("year", "lifeExp") / pl.var("year"),
        centre=pl.mean("year"),
        level=pl.mean("lifeExp"),
    )
    value = pl.col("level") + pl.col("slope") * (pl.col("year") - pl.col("centre"))
    return rows.join(lines, "country", maintain_order="left").select(value).to_series().to_numpy()
