"""Free text as a feature."""

import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.cli.server import create_app
from texts import ratings, rmse, sentences, vocabulary

GOOD, BAD = vocabulary(40)[:2].tolist()


def reviews(n_rows=400, seed=0, prefix="t"):
    """One word raises the target by 2, and another lowers it by as much."""
    rng = np.random.default_rng(seed)
    chosen, task = rng.integers(2, 40, size=(n_rows, 9)), np.arange(n_rows) % 10
    kind, x = rng.integers(3, size=n_rows), rng.normal(size=n_rows)
    chosen[np.arange(n_rows), rng.integers(9, size=n_rows)] = kind
    y = rng.normal(np.array([2, -2, 0])[kind] + x / 2 + np.sin(task), 0.3)
    names = [f"{prefix}{i}" for i in task]
    return pd.DataFrame({"task": names, "x": x, "review": sentences(chosen, 40), "y": y})


def fit(table, **options):
    options = {"task": "task", "trunk": "linear", "random_state": 0} | options
    return MultiTaskRegressor(**options).fit(table, "y")


def error(model, rows):
    return rmse(model.predict(rows), rows)


@pytest.fixture(scope="module")
def model():
    return fit(reviews(), trunk="auto")


def test_text_is_read_by_default_and_the_fit_knows_its_error(model):
    fresh = reviews(1000, seed=1)
    assert model.summary().columns["review"] == "text"
    assert 0.28 < error(model, fresh) < 0.55  # it is 1.66 without the text
    assert model.summary().held_out["error"] == pytest.approx(error(model, fresh), rel=0.2)
    assert 0.85 < fresh["y"].between(*model.predict_interval(fresh).T).mean() < 0.96


def test_a_text_is_scored_without_its_own_rows():
    """A fit that had seen them would explain much of their noise."""
    ratios = []
    for seed in range(1, 5):
        noise = np.random.default_rng(seed).normal(0, 2, 400)
        table = reviews().assign(y=lambda t, noise=noise: t["y"] + noise)
        ratios.append(error(fit(table), table) / noise.std())
    assert 1 < np.mean(ratios) < 1.12


ALPHABETS = {
    "cyrillic": lambda i: "".join(chr(0x430 + (i * k + i // 7) % 30) for k in (1, 3, 7)) + " ",
    "chinese": lambda i: chr(0x4E00 + 2 * i) + chr(0x5E00 + i),
    "thai": lambda i: "".join(chr(0xE01 + (i * k + k) % 43) for k in (1, 3, 7, 11)),
    "emoji": lambda i: chr(0x1F600 + i),
    "tags": lambda i: f"tag{i}|",
}


@pytest.mark.parametrize("script", ALPHABETS)
def test_any_script_is_read(script):
    spelling = {word: ALPHABETS[script](i) for i, word in enumerate(vocabulary(40))}
    train, test = (
        t.assign(review=["".join(map(spelling.get, text.split())) for text in t["review"]])
        for t in (reviews(), reviews(seed=1))
    )
    # It is 1.66 without the text. Thai has no spaces, so only runs of letters show its words.
    assert 0.28 < error(fit(train), test) < (0.9 if script == "thai" else 0.7)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_lists_of_words_are_text(library):
    train, test = (
        library(t.to_dict("list") | {"review": [text.split() for text in t["review"]]})
        for t in (reviews(), reviews(seed=1))
    )
    assert (
        0.28
        < error(fit(train), pd.DataFrame({c: list(test[c].to_list()) for c in test.columns}))
        < 0.6
    )


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (lambda n: sentences(np.random.default_rng(0).integers(200, size=(n, 7)), 200), "nothing"),
        (lambda n: [f"order {i}" for i in range(n)], "as an id is"),
        (lambda n: [f"Patient no. {i} (new)" for i in range(n)], "as an id is"),
        (lambda n: [str(uuid.uuid5(uuid.NAMESPACE_OID, str(i))) for i in range(n)], "as an id is"),
    ],
)
def test_random_words_and_ids_change_nothing(cells, reason):
    """The rows are sorted by their targets, so their numbers would give those away."""
    table = reviews().drop(columns="review").sort_values("y")
    with pytest.warns(PolytaskWarning, match=f"Left out column 'note'.*{reason}"):
        found = fit(table.assign(note=cells(len(table))))
    assert_array_equal(found.predict(table), fit(table).predict(table))


def test_text_insists_and_refuses_another_role():
    train, test = (
        t.assign(review=t["review"].str.replace(" ", "")) for t in (reviews(), reviews(seed=1))
    )
    with pytest.warns(PolytaskWarning, match="as an id is"):
        without = error(fit(train), test)
    assert error(fit(train, text="Review"), test) < without / 2
    with pytest.raises(PolytaskError, match="text column 'review' cannot have another role"):
        fit(train, text="review", key="review")
    with pytest.raises(PolytaskError, match=r"no column 'reviews'\. Did you mean"):
        fit(train, text="reviews")


def test_case_spaces_and_the_order_of_rows_do_not_matter():
    table, test = reviews(), reviews(20, seed=1)
    typed = table.assign(
        review=" "
        + table["review"].str.upper().str.replace(" ", "\r\n ").str.replace("A", "Ａ")
        + "."
    )
    assert_allclose(fit(typed[::-1]).predict(test), fit(table).predict(test), atol=1e-6)


def test_empty_odd_and_huge_cells_get_sensible_answers(model):
    cells = [None, "", "  ", "🙂", "unheard of", "x" * 2**20, f"{GOOD} " * 2**18, f"{BAD} " * 2**18]
    rows = pd.DataFrame({"task": "t0", "x": 0.0, "review": cells})
    with pytest.warns(PolytaskWarning, match="'review' have gaps"):
        found, (lower, upper) = model.predict(rows), model.predict_interval(rows).T
    assert_allclose(found[:3], 0, atol=0.7)
    assert (upper - lower)[:3].min() > 3  # an empty cell leaves unknown what the text explains
    assert_allclose(found[3:6], 0, atol=1.5)
    assert 1.5 < found[6] < 15
    assert -15 < found[7] < -1.5


@pytest.mark.parametrize("n_rows", [3, 6, 25])
@pytest.mark.parametrize("cell", [None, "one and the same", "...", "{} and {}"])
def test_a_tiny_or_blank_column_of_text_is_no_error(n_rows, cell):
    table = reviews(n_rows).assign(
        task="t", review=[cell and cell.format(i, i % 2) for i in range(n_rows)]
    )
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        found = fit(table, text="review").predict(table)
    assert table["y"].min() - 2 < found.min() <= found.max() < table["y"].max() + 2


def products(seed, n_rows=900, names=slice(100), length=3):
    """A price follows the words of a product's name, and a quirk of its own."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed)
    chosen = truth.integers(12, size=(140, length))
    price = truth.normal(0, length**-0.5, 12)[chosen].sum(1) + truth.normal(0, 0.4, 140)
    names = np.arange(140)[names]
    _, first, same = np.unique(chosen, return_index=True, return_inverse=True, axis=0)
    at, task = first[same][rng.choice(names, n_rows)], np.arange(n_rows) % 10
    name, y = np.array(sentences(chosen, 12))[at], rng.normal(price[at] + task / 10, 0.2)
    return pd.DataFrame({"task": task, "name": name, "y": y})


@pytest.mark.parametrize(("length", "text"), [(3, None), (3, "name"), (9, None)])
def test_a_name_that_recurs_keeps_its_effect_and_gains_its_words(length, text, tmp_path):
    train, known = (products(seed, length=length) for seed in (0, 1))
    model, new = fit(train, text=text), products(2, names=slice(100, None), length=length)
    assert 0.19 < error(model, known) < 0.24
    assert error(model, new) < 0.75 * error(fit(train, categorical="name"), new)
    assert error(model.adapt(new[:450], "y"), new[450:]) < 0.26
    model.save(tmp_path / "m")
    is_a_level = length == 3 and not text
    assert (train["name"][0].encode() in (tmp_path / "m").read_bytes()) == is_a_level
    assert ("name" in polytask.explain(model, train).to_dict()["effects"]) == is_a_level
    if not is_a_level:
        with pytest.raises(PolytaskError, match="none of the model's ids"):
            model.rank([0], "name")


@pytest.mark.parametrize("heads", [True, False])
def test_a_file_holds_no_word(model, heads, tmp_path):
    model.save(tmp_path / "m", heads=heads)
    content = (tmp_path / "m").read_bytes()
    words = [word for word in vocabulary(40) if len(word) > 4]
    assert len(words) > 20
    for encoding in ("utf-8", "utf-16-le", "utf-32-le"):
        assert [word for word in words if word.encode(encoding) in content] == []


def test_a_saved_model_answers_alike_and_knows_its_rows(model, tmp_path):
    model.save(tmp_path / "m")
    loaded, table = polytask.load(tmp_path / "m"), reviews()
    assert_allclose(loaded.predict(table), model.predict(table), atol=1e-6)
    assert_allclose(loaded.predict(table[5:6]), model.predict(table)[5:6], atol=1e-6)
    with pytest.warns(PolytaskWarning, match="400 of 400|all 400"):
        assert_array_equal(loaded.adapt(table, "y").task_rows(table), 40)
    other = table[:10].assign(review=table["review"] + " indeed")
    assert_array_equal(loaded.adapt(other, "y").task_rows(table), 41)


@pytest.mark.parametrize("n_fans", [1, 10])
def test_a_word_means_more_to_some_raters(n_fans):
    def tasted(seed):
        rng = np.random.default_rng(seed)
        chosen, rater = rng.integers(40, size=(3000, 6)), np.arange(3000) % 20
        liking = 2.5 * (rater < n_fans) * (-1) ** rater
        notes = [text.replace(GOOD, "smoky") for text in sentences(chosen, 40)]
        y = rng.normal(liking * (chosen == 0).any(1), 0.5)
        return pd.DataFrame({"task": rater, "notes": notes, "y": y})

    model, fresh = fit(tasted(0), trunk="kernel"), tasted(1)
    smoky = fresh.assign(found=model.predict(fresh))[fresh["notes"].str.contains("smoky")]
    assert 1.5 < smoky.query("task == 0")["found"].mean() < 2.8
    assert abs(smoky.query("task >= 10")["found"].mean()) < 0.2


def test_a_description_places_a_new_item_for_each_person(tmp_path):
    table = ratings(n_people=80, n_items=200)
    train, new = table[table["item"] >= 40].drop(columns="level"), table[table["item"] < 40]
    model = fit(train, task="person", crossed="item", trunk="kernel")
    assert 0.45 < error(model, new) / rmse(new["level"], new) < 0.8
    items = new[["item", "about"]].drop_duplicates()
    assert model.rank(range(80), "item", n=1, X=items)["item"].n_unique() > 6
    model.save(tmp_path / "m")
    assert train["about"].iloc[0].encode() not in (tmp_path / "m").read_bytes()


@pytest.mark.usefixtures("short_searches")
@pytest.mark.parametrize(("task", "every"), [("name", None), ("sku", None), ("sku", "week")])
def test_a_new_products_forecast_starts_from_similar_names(task, every):
    rng, (sku, week) = np.random.default_rng(0), np.indices((80, 30)).reshape(2, -1)
    chosen = np.column_stack([np.arange(80) % 2, 2 + np.arange(80) % 8, 10 + np.arange(80) // 8])
    level = rng.normal(np.where(chosen[:, 0], 20, 40), 2)
    table = pd.DataFrame({"sku": sku, "name": np.array(sentences(chosen, 40))[sku]})
    table["week"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, "D")
    table = table.assign(y=rng.normal(level[sku], 1))[[*{task, "name"}, "week", "y"]]
    model = fit(table[(sku < 70) & (week < 28)], task=task, order_by="week", every=every)
    with pytest.warns(PolytaskWarning, match="Most rows"):
        assert 1.5 < error(model, table[(sku >= 70) & (week == 29)]) < 5  # it is 10 without them
    assert_allclose(model.predict(model.future(1)).mean(), level[:70].mean(), atol=1)
    assert len(model.transform(table.drop(columns=task)[:3])) == 3


def test_an_explanation_names_the_words(model):
    found = polytask.explain(model, reviews())
    assert found.importance["column"].to_list() == ["review", "x"]
    words = found.words("Review", n=3)
    assert (words["word"][0], words["word"][-1]) == (GOOD, BAD)
    assert words["effect"][0] - words["effect"][-1] == pytest.approx(4, abs=0.6)
    assert words["rows"][0] == reviews()["review"].str.split().map({GOOD}.issubset).sum()
    assert f"that raise y most are {GOOD!r}" in " ".join(repr(found).split())
    plain = " ".join(vocabulary(40)[10:18])
    assert found.contrast("review", f"{BAD} {plain}", f"{GOOD} {plain}").estimate == pytest.approx(
        4, abs=1
    )
    with pytest.raises(PolytaskError, match="no curve"):
        found.curve("review")
    with pytest.raises(PolytaskError, match="does not read 'x' as free text"):
        found.words("x")


def test_words_stay_text_in_a_page():
    name = "<script>alert(1)</script>"
    table = reviews().rename(columns={"review": name})
    table[name] = table[name].str.replace(GOOD, "<img src=x> 很")
    page = polytask.explain(fit(table), table).to_html()
    assert "Which words of &lt;script&gt;" in page
    assert "很" in page
    assert "<script>" not in page
    assert "<img src=x" not in page


def test_the_monitor_notices_a_change_of_tone(model):
    fresh = reviews(600, seed=1).drop(columns="y")
    assert polytask.monitor(model, fresh).ok
    found = polytask.monitor(model, fresh[fresh["review"].str.contains(BAD)])
    assert not found.ok
    assert "'review' points to much lower targets" in " ".join(repr(found).split())


def test_the_command_and_the_server_read_text(run, tmp_path):
    reviews().to_csv("t.csv", index=False)
    (fresh := reviews(20, seed=1)).to_excel("new.xlsx", index=False)
    assert "text" in run("fit t.csv --task task --target y --text review --trunk linear -o m")[0]
    run("predict m new.xlsx -o found.csv")
    expected = fit(reviews()).predict(fresh)
    assert_allclose(pd.read_csv("found.csv")["prediction"], expected, atol=1e-4)
    assert run("explain m t.csv --words review")[0].splitlines()[1].startswith(f"{GOOD},")
    client, rows = TestClient(create_app(tmp_path / "m", None)), fresh.to_dict("records")
    rows.append(rows[0] | {"review": f"{GOOD} " * 2**17})
    found = [
        row["prediction"] for row in client.post("/predict", json={"rows": rows}).json()["rows"]
    ]
    assert_allclose(found[:-1], expected, atol=1e-4)
    assert found[-1] > expected[0]


def test_shards_read_text_as_one_table_does(monkeypatch, tmp_path):
    reviews(1500).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr("polytask.tables.streams.SHARD_ROWS", 500)
    model, fresh = fit(tmp_path / "t.parquet"), reviews(1200, seed=1)
    assert 0.28 < error(model, fresh) < 0.55
    assert_array_equal(model.task_rows(fresh), 150)


def test_many_classes_and_many_targets_are_read_from_text():
    def tickets(seed):
        rng = np.random.default_rng(seed)
        chosen = np.column_stack([rng.integers(15, size=600), rng.integers(15, 40, size=(600, 4))])
        table = pd.DataFrame({"task": np.arange(600) % 5, "ticket": sentences(chosen, 40)})
        return table, chosen[:, 0]

    (x, y), (fresh, truth) = tickets(0), tickets(1)
    assert MultiTaskClassifier("task", trunk="linear").fit(x, y).score(fresh, truth) > 0.9
    wide = MultiTaskRegressor(trunk="linear").fit(
        x[["ticket"]], np.column_stack([y < 5, y % 2]) * 1.5
    )
    assert wide.score(fresh, np.column_stack([truth < 5, truth % 2]) * 1.5) > 0.8


def test_an_evaluation_reads_text_in_every_refit():
    found = polytask.evaluate(MultiTaskRegressor("task", trunk="linear"), reviews(), "y")
    line = next(line for line in repr(found).splitlines() if line.startswith("  polytask"))
    assert 0.28 < float(line.split()[1]) < 0.6
    assert "<img" in found.to_html()


@pytest.mark.parametrize(("label", "word", "task"), [("high", GOOD, "t2"), ("low", BAD, "t5")])
def test_words_and_effects_are_those_of_the_class_that_was_asked_for(label, word, task):
    table = (
        reviews(1000)
        .query("task in ('t0', 't2', 't5')")
        .assign(y=lambda t: np.where(t["y"] > 0, "high", "low"))
    )
    model = MultiTaskClassifier("task", trunk="linear", random_state=0).fit(table, "y")
    found = polytask.explain(model, table, target=label)
    assert (found.words("review")["word"][0], found.effects("task")["id"][0]) == (word, task)
