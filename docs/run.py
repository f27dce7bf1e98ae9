"""Draw the manual's pictures again: the examples' own, and the one of the method."""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np

from polytask import MultiTaskRegressor
from polytask.cli import main
from polytask.experiments.demo import gapminder
from polytask.report.style import BLUE, GREY, RED, panels, png

DOCS = Path(__file__).resolve().parent


def run_example(page: Path) -> Path:
    """In the current folder. Gives the picture that it draws."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.S):
        if language == "python":
            exec(code, {})
        else:
            assert main(shlex.split(code)[1:]) == 0
    return Path(page.with_suffix(".png").name)


def draw_the_idea() -> None:
    table = gapminder().select("country", "year", "lifeExp")
    others, peru = table.remove(country="Peru"), table.filter(country="Peru")
    model = MultiTaskRegressor("country", random_state=0).fit(others, "lifeExp")
    figure, (tasks, trunk, head) = panels(1, 3, (3.1, 2.7))
    years, shared = peru["year"], model.transform(peru)
    tasks.plot(years, others["lifeExp"].to_numpy().reshape(-1, 12)[::3].T, color=GREY, lw=0.5)
    tasks.set_ylabel("Life expectancy")
    trunk.plot(years, shared[:, 0], "k", label="mean")
    trunk.plot(years, shared[:, 1:4], label=[f"feature {i}" for i in (1, 2, 3)])
    trunk.legend(fontsize=8, frameon=False, ncols=2, loc="lower right", columnspacing=0.8)
    trunk.set_ylim(2 * shared[:, 0].min())
    adapted = model.adapt(peru[::4], "lifeExp")
    head.fill_between(
        years, *np.transpose(adapted.predict_interval(peru)), color=BLUE, alpha=0.2, lw=0
    )
    head.plot(years, adapted.predict(peru), color=BLUE)
    head.plot(years, peru["lifeExp"], ".", color=GREY, label="hidden")
    head.plot(years[::4], peru["lifeExp"][::4], "o", color=RED, label="given")
    head.legend(fontsize=8, frameon=False)
    titles = ("1. Many related tasks", "2. What they share", "3. A new task, from three rows")
    for panel, title in zip((tasks, trunk, head), titles, strict=True):
        panel.set_title(title, loc="left", fontsize=11)
    (DOCS / "images/idea.png").write_bytes(png(figure))


if __name__ == "__main__":
    draw_the_idea()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for own in sorted(DOCS.glob("examples/*.md")):
            shutil.copy(run_example(own), own.parent)
