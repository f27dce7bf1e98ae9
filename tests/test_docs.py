"""The manual and the docstrings say what the code does."""

import doctest
import inspect
import math
import re
import runpy
import shlex
from difflib import SequenceMatcher
from pathlib import Path
from types import SimpleNamespace

import joblib
import polars as pl
import pytest

import polytask

ROOT = Path(__file__).parents[1]
manual, reference = (
    SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / name)))
    for name in ("run.py", "reference.py")
)
PUBLIC = {each.__name__: each for each in reference.RESULTS}
for module in (polytask, polytask.bounds, polytask.environments):
    PUBLIC |= reference.public(module)
NUMBER = r"-?\d[\d,]*\.?\d*"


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

    [(_, code, shown)] = [each for each in manual.BLOCK.findall(read("README.md")) if each[2]]
    assert agreement(manual.run_python(code, names := {}), shown) == 1
    assert (names["peru"]["lifeExp"] - names["model"].predict(names["peru"])).abs().mean() < 2


def agreement(found, shown):
    """The share of words that agree. Numbers may differ by a tenth, as other processors round."""
    words = [re.findall(rf"{NUMBER}|[^\W\d]+", text) for text in (found, shown)]
    shapes = [[re.sub(NUMBER, "0", word) for word in each] for each in words]
    same = [
        a == b
        or math.isclose(*(float(x.replace(",", "")) for x in (a, b)), rel_tol=0.1, abs_tol=0.01)
        for i, j, size in SequenceMatcher(None, *shapes, autojunk=False).get_matching_blocks()
        for a, b in zip(words[0][i : i + size], words[1][j : j + size], strict=True)
    ]
    return sum(same) / max(map(len, words)) if any(words) else 1


def test_outputs_agree_only_if_their_words_and_numbers_do():
    assert agreement("RMSE 1.02", "RMSE  1.0") == 1
    assert agreement("RMSE 1.2", "RMSE 1.0") == agreement("MAE 1.0", "RMSE 1.0") == 0.5
    assert agreement("", "RMSE 1.0") == 0


@pytest.mark.processes
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("page", manual.pages(), ids=lambda page: page.name)
def test_a_page_runs_and_shows_what_it_prints_and_draws(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    each = zip(manual.outputs(page), manual.BLOCK.findall(read(page)), strict=True)
    for found, (_, _, shown) in each:
        # A near tie between members can move a few figures further.
        assert agreement(found, shown) >= 0.75, found
    for name in manual.PICTURE.findall(read(page)):
        assert Path(name).read_bytes().startswith(b"\x89PNG")


def test_no_page_has_code_that_would_not_be_run():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        languages = set(re.findall(r"^```(\w*)\n.*?^```$", read(page), re.S | re.M))
        is_generated = page.parent.name == "reference" and page.stem in ("python", "theory")
        assert languages <= ({"pycon"} if is_generated else {"python", "sh", "text"}), page


class Roughly(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return agreement(got, want) == 1


@pytest.mark.parametrize("name", [name for name in PUBLIC if not re.search("Error|Warning", name)])
def test_a_public_name_has_its_arguments_and_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner, runner, names = PUBLIC[name], doctest.DocTestRunner(Roughly()), {}
    for key, value in {name: owner, **reference.members(owner)}.items():
        text = inspect.getdoc(value)
        assert text, key
        is_call = callable(value) and not re.match("to_dict|to_frame", key)
        if not is_call or (value is not owner and not is_defined_for(owner, key)):
            continue
        if owner not in reference.RESULTS or value is not owner:
            arguments = set(inspect.signature(value).parameters) - {"self"}
            said = text + inspect.getdoc(PUBLIC["MultiTaskRegressor"]) * (
                key == "MultiTaskClassifier"
            )
            assert arguments <= set(re.findall(r"^ +(\w+): ", said, re.M)), key
        test = doctest.DocTestParser().get_doctest(text, names, key, None, 0)
        assert test.examples, key
        with joblib.parallel_config("sequential"):
            assert not runner.run(test, clear_globs=False).failed, key
        names = names or test.globs


def is_defined_for(owner, key):
    """A method that several classes share continues the example of the first."""
    shared = (other for other in PUBLIC.values() if inspect.isclass(other))
    text = inspect.getdoc(getattr(owner, key))
    return owner is next(
        other
        for other in sorted(shared, key=lambda each: each.__name__ != "Environment")
        if hasattr(other, key) and inspect.getdoc(getattr(other, key)) == text
    )


def test_the_generated_reference_is_up_to_date():
    for name, text in reference.pages().items():
        assert read(f"docs/reference/{name}") == text, "Run python docs/reference.py."


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    """`make docs` checks those of the manual."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = ROOT / (path or page)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
