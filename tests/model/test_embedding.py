"""Learnt features of ids, and what is done with them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import polytask
from polytask import CanonicalDistance, MultiTaskClassifier, MultiTaskRegressor, PolytaskError
from polytask.cli import main
from polytask.training.terms.factors import _draw_covariance

NOISE = 0.5


def tastes(n_people=120, n_items=40, rank=2, seed=0, shown=0.5):
    """Every pair, with its true mean and whether the fit may see it."""
    rng = np.random.default_rng(seed)
    mean = rng.normal(size=(n_people, rank)) @ rng.normal(size=(rank, n_items))
    mean = mean + rng.normal(0, 0.5, (n_people, 1)) + rng.normal(0, 0.5, n_items)
    person, item = np.indices(mean.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "person": [f"p{i:03}" for i in person],
            "item": [f"i{i:03}" for i in item],
            "mean": mean.ravel(),
            "y": rng.normal(mean.ravel(), NOISE),
            "shown": rng.random(mean.size) < shown,
        }
    )


def fitted(table, task="person", crossed="item", kind=MultiTaskRegressor, further=(), **options):
    rows = table[table["shown"]]
    model = kind(task, crossed=crossed, random_state=0, **options)
    return model.fit(rows[["person", "item", *further]], rows["y"])


def error(model, rows):
    return np.sqrt(np.mean((model.predict(rows) - rows["mean"]) ** 2))


TABLE = tastes()
HELD = TABLE[~TABLE["shown"]]


@pytest.fixture(scope="module")
def model():
    return fitted(TABLE)


def test_tastes_are_learnt_whichever_id_is_the_task(model):
    for each in (model, fitted(TABLE, "item", "person")):
        assert 0.15 < error(each, HELD) < 0.33
        assert 0.87 < HELD["y"].between(*each.predict_interval(HELD).T).mean() < 0.94


def test_ids_without_tastes_get_no_features():
    assert fitted(tastes(rank=0)).embedding("item").columns == ["item", "coordinate_1"]


@pytest.mark.filterwarnings("ignore:Most rows")
def test_a_new_person_and_a_new_item_are_placed_from_their_rows():
    is_new = {"person": TABLE["person"] >= "p110", "item": TABLE["item"] >= "i036"}
    model = fitted(TABLE[~is_new["person"] & ~is_new["item"]])
    for rows in (
        TABLE[is_new["person"] & ~is_new["item"]],
        TABLE[is_new["item"] & ~is_new["person"]],
    ):
        shown, held = rows[rows["shown"]], rows[~rows["shown"]]
        adapted = model.adapt(shown, "y")
        assert 0.1 < error(adapted, held) < 0.4 < 0.8 < error(model, held)
        assert 0.82 < held["y"].between(*adapted.predict_interval(held).T).mean() < 0.97


OPTIONS = {
    "poisson": {"likelihood": "poisson"},
    "student_t": {"likelihood": "student_t"},
    "yes or no": {"kind": MultiTaskClassifier},
    "nested": {"task": ["team", "person"], "further": ["team"]},
    "two crossed": {"crossed": ["team", "item"], "further": ["team"]},
    "linear": {"trunk": "linear", "further": ["x"]},
    "trees": {"trunk": "trees", "further": ["x"]},
}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.usefixtures("short_searches")
def test_features_work_with_the_other_options(name, tmp_path):
    rng, table = np.random.default_rng(1), tastes(60, 30, shown=0.7)
    table = table.assign(team=table["person"].str[-1], x=rng.normal(size=len(table)))
    if name == "poisson":
        table["y"] = rng.poisson(np.exp(1.5 + table["mean"] / 3))
    if name == "yes or no":
        table["y"] = table["y"] > 0
    model, held = fitted(table, **OPTIONS[name]), table[~table["shown"]]
    answer = "predict_proba" if name == "yes or no" else "predict"
    found = getattr(model, answer)(held).reshape(len(held), -1)[:, -1]
    assert 0.75 < pd.Series(found).corr(held["mean"].reset_index(drop=True), "spearman") < 1
    model.save(tmp_path / "m")
    loaded = polytask.load(tmp_path / "m")
    assert getattr(loaded, answer)(held) == pytest.approx(getattr(model, answer)(held))
    best = loaded.adapt(held, "y").rank(model.tasks_[:2], "item", 3, X=table)
    assert len(best) == 6
    assert (best["lower"] <= best["upper"]).all()


@pytest.mark.parametrize("task", ["person", "item"])
@pytest.mark.usefixtures("short_searches")
def test_a_ranking_is_the_sorted_predictions_of_the_pairs_that_are_left(task):
    table = tastes(30, 160)
    model = fitted(table, task, "item" if task == "person" else "person")
    best = model.rank(["p003", "p001"], "item", 4, exclude=table.query("shown & y > 2"))
    left = table.query("not (shown & y > 2) & person in ['p001', 'p003']")
    left = left.assign(prediction=model.predict(left), upper=model.predict_interval(left)[:, 1])
    wanted = left.sort_values(["person", "prediction"], ascending=False).groupby("person").head(4)
    assert best.columns == ["person", "item", "prediction", "lower", "upper"]
    assert best["item"].to_list() == wanted["item"].tolist()
    assert best["upper"].to_numpy() == pytest.approx(wanted["upper"].to_numpy())


def test_a_ranking_names_what_it_lacks(model):
    with pytest.raises(PolytaskError, match="none of the model's ids"):
        model.rank("p001", "film")
    priced = fitted(
        TABLE.assign(price=np.sin(np.arange(len(TABLE)))), further=["price"], trunk="linear"
    )
    with pytest.raises(PolytaskError, match="also reads 'price'"):
        priced.rank("p001", "item")
    offer = pd.DataFrame({"item": ["i001", "i002"], "price": [0.1, 0.2]})
    assert set(priced.rank("p001", "item", X=offer)["item"]) == {"i001", "i002"}
    assert model.rank("p001", "item", exclude=TABLE).is_empty()


@pytest.mark.parametrize("column", ["item", "person"])
def test_squared_distance_is_the_canonical_distortion(model, column):
    other = "person" if column == "item" else "item"
    means = TABLE.pivot(index=column, columns=other, values="mean").to_numpy()
    wanted = pdist(means, "sqeuclidean") / means.shape[1]
    found = pdist(model.embedding(column).drop(column).to_numpy(), "sqeuclidean")
    assert np.corrcoef(found, wanted)[0, 1] > 0.97
    assert found.mean() == pytest.approx(wanted.mean(), rel=0.15)


def test_the_canonical_distance_agrees_with_the_embedding(model):
    points = model.embedding("item")
    found = CanonicalDistance(model).pairwise(points.select("item"))
    wanted = pdist(points.drop("item").to_numpy(), "sqeuclidean")
    assert found[np.triu_indices(len(points), 1)] == pytest.approx(wanted, rel=1e-5)


def test_the_explanation_has_a_map_and_a_share_for_tastes(model):
    found = polytask.explain(model, TABLE)
    assert "Which of item are alike?" in found.to_html()
    assert 0.5 < dict(found.variance["source", "share"].rows())["person with item"] < 0.85


def test_a_model_without_heads_keeps_no_id(model, tmp_path):
    model.save(tmp_path / "m", heads=False)
    with pytest.raises(PolytaskError, match="knows no 'item'"):
        polytask.load(tmp_path / "m").embedding("item")
    assert b"i017" not in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("n_items", [30, 260])
def test_a_column_for_each_item_takes_the_same_path(n_items, tmp_path):
    table = tastes(60, n_items)
    wide = table.assign(y=table["y"].where(table["shown"])).pivot(
        index="person", columns="item", values="y"
    )
    people = pd.DataFrame({"person": wide.index})
    MultiTaskRegressor("person", random_state=0).fit(people[:-1], wide[:-1].to_numpy()).save(
        tmp_path / "m"
    )
    model = polytask.load(tmp_path / "m").adapt(people[-1:], wide[-1:].to_numpy())
    missed = (model.predict(people).ravel() - table["mean"])[~table["shown"]]
    assert 0.1 < missed.std() < 0.45
    best = model.rank("p059", "target", 2)
    assert best["prediction"].to_numpy() == pytest.approx(
        np.sort(model.predict(people[-1:])[0])[:-3:-1]
    )


@pytest.mark.parametrize("is_same", [True, False])
def test_an_inner_id_that_recurs_is_one_brand_only_if_the_rows_agree(is_same):
    rng = np.random.default_rng(0)
    store, brand, _ = np.indices((20, 8, 4)).reshape(3, -1)
    effect = rng.normal(size=(20, 8))[store * (not is_same), brand]
    table = pd.DataFrame({"store": store, "brand": brand, "y": rng.normal(effect, NOISE)})
    model = MultiTaskRegressor(["store", "brand"], random_state=0).fit(table[store < 19], "y")
    with pytest.warns(polytask.PolytaskWarning):
        found = model.predict(table[store == 19])
    assert found == pytest.approx(effect[store == 19] if is_same else found.mean(), abs=0.25)


def test_slopes_of_crossed_ids_match_a_dense_gaussian():
    rng = np.random.default_rng(0)
    store, brand, _ = np.indices((25, 30, 2)).reshape(3, -1)
    price = rng.normal(size=len(store))
    same = lambda code: code[:, None] == code  # noqa: E731
    products = np.outer(price, price)
    covariance = 1 + products + same(store) * 0.5 + same(brand) * (0.5 + 0.5 * products)
    y = np.linalg.cholesky(covariance + NOISE**2 * np.eye(len(store))) @ rng.normal(size=len(store))
    wanted = covariance @ np.linalg.solve(covariance + NOISE**2 * np.eye(len(store)), y)
    table = pd.DataFrame({"store": store, "brand": brand, "price": price})
    model = MultiTaskRegressor(
        "store", crossed="brand", trunk="linear", likelihood="gaussian", random_state=0
    )
    assert np.std(model.fit(table, y).predict(table) - wanted) < 0.05


def test_the_command_ranks_what_a_file_lacks(model, tmp_path):
    model.save(tmp_path / "m")
    TABLE[TABLE["shown"]].to_csv(tmp_path / "seen.csv", sep=";", index=False)
    paths = [str(tmp_path / name) for name in ("m", "seen.csv", "out.csv")]
    assert main(["rank", paths[0], "item", "-n", "2", "--exclude", paths[1], "-o", paths[2]]) == 0
    found = pl.read_csv(paths[2])
    assert len(found) == 240
    assert set(found["person", "item"].rows()) <= set(
        zip(HELD["person"], HELD["item"], strict=True)
    )


def test_covariances_are_drawn_from_the_inverse_wishart():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(12, 3)) @ [[1, 0.8, 0], [0, 1, -0.5], [0, 0, 2]]
    law = stats.invwishart(12 + 3 + 2, effects.T @ effects + np.eye(3))
    draws = np.array([_draw_covariance(effects, rng) for _ in range(6000)])
    assert draws.mean(0) == pytest.approx(law.mean(), abs=0.05)
    assert draws.var(0) == pytest.approx(law.var(), rel=0.2)


def test_a_ranking_takes_the_latest_time_and_keeps_the_types_of_ids():
    table = TABLE.replace({"^[pi]": ""}, regex=True).astype({"person": int, "item": int})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 97, "D")
    model = fitted(table, further=["day"], trunk="linear")
    found = model.rank(3, "item", 5)
    assert found.schema["person"] == found.schema["item"] == pl.Int64
    asked = found.with_columns(day=table["day"].max())
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(asked))
