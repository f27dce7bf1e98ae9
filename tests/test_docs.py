import inspect
import re
import runpy
import shlex
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import polars as pl
import pytest

import polytask
from polytask.experiments.demo import gapminder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(language, page="README.md"):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


@pytest.mark.processes
def test_the_readmes_examples_run(run, tmp_path):
    commands = [
        line
        for block in blocks("sh")
        for line in block.splitlines()
        if line.startswith("polytask ")
    ]
    demo, *_ = [run(shlex.split(command, comments=True)[1:])[0] for command in commands]
    ours, pooled, own = (
        float(re.search(rf"{name} +([\d.]+)\n", demo)[1])
        for name in ("polytask", "pooled model", "own line")
    )
    assert ours < min(own, pooled / 2)
    assert "Sharing helps." in read(tmp_path / "polytask-demo/report.html")
    assert (tmp_path / "polytask-demo/countries.png").read_bytes().startswith(b"\x89PNG")
    predicted = pl.read_csv("predictions.csv")
    assert 0.1 < (predicted["lifeExp"] - predicted["prediction"]).abs().mean() < 1
    assert 82 <= int(re.search(r"hold (\d+)%", demo)[1]) <= 96

    exec("\n".join(blocks("python")), names := {})
    assert (names["peru"]["lifeExp"] - names["predictions"]).abs().mean() < 2


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if blocks("python", page)], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore:Skipped 3 of 9")  # which the guide shows
@pytest.mark.usefixtures("short_searches")
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    """On a few of the demo's countries, and on one core."""
    monkeypatch.chdir(tmp_path)
    Path("polytask-demo").mkdir()
    few = (pl.col("country").rank("dense") % 12 == 0) | (pl.col("country") == "Peru")
    gapminder().filter(few).write_csv("polytask-demo/gapminder.csv")
    with joblib.parallel_config("sequential"):
        exec("\n".join(blocks("python", page)), {})


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("docs/examples/*.md")), ids=lambda page: page.name
)
def test_a_worked_example_runs_and_draws_its_picture(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = runpy.run_path(str(ROOT / "docs/draw.py"))["run_example"](page)
    assert picture.read_bytes().startswith(b"\x89PNG")
    plt.close("all")


@pytest.mark.parametrize("module", [polytask, polytask.bounds, polytask.environments])
def test_every_public_name_has_a_docstring(module):
    named = {name: getattr(module, name) for name in module.__all__}
    for name, owner in [own for own in named.items() if inspect.isclass(own[1])]:
        for attribute, value in inspect.getmembers(owner):
            home = getattr(getattr(value, "fget", value), "__module__", None) or ""
            if home.startswith("polytask") and attribute[0] != "_":
                named[f"{name}.{attribute}"] = value
        # A dataclass would write its signature there.
        assert not (owner.__doc__ or f"{name}(").startswith(f"{name}("), name
    assert [name for name, value in named.items() if not inspect.getdoc(value)] == []


def test_the_readmes_links_lead_somewhere():
    """`make docs` checks those of the other pages."""
    page = PAGES[0]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.filterwarnings("ignore")
def test_the_recipe_for_mlflow_gives_the_model_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "ALLOW_FILE_STORE": "true",
        "DISABLE_TELEMETRY": "true",
        "TRACKING_URI": (tmp_path / "runs").as_uri(),
    }.items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    import mlflow

    loader, recipe = re.findall(r"```py\n(.*?)```", read(ROOT / "docs/guide.md"), re.S)
    Path("loader.py").write_text(loader)
    table = gapminder().select("country", "year", "lifeExp")[:120].to_pandas()
    model = polytask.MultiTaskRegressor("country", trunk="linear").fit(table, "lifeExp")
    exec(recipe, names := {"mlflow": mlflow, "model": model})
    assert (names["loaded"].predict(table) == model.predict(table)).all()
