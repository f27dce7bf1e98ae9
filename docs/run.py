"""Run the manual's examples, and write their outputs and pictures back into it.

Usage: python docs/run.py [PAGE ...]

A page's blocks of `python` and `sh` run in order, in an empty folder. A block of `text` straight
after one holds what it prints. With no page, all are run, and the README's picture is drawn too.
"""

import contextlib
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from polytask import MultiTaskRegressor, PolytaskWarning
from polytask.experiments.demo import gapminder
from polytask.report.style import BLUE, GREY, RED, panels, png

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"```(python|sh)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.S)
PICTURE = re.compile(r"!\[.*\]\(([\w-]+\.png)\)")
SETTINGS = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def pages() -> list[Path]:
    """List the pages that have code."""
    return [page for page in sorted(DOCS.rglob("*.md")) if BLOCK.search(page.read_text("utf-8"))]


def run_python(code: str, names: dict) -> str:
    """Run a block, or save it if its first line names a file."""
    if file := re.match(r"# (\w+\.py)\n", code):
        Path(file[1]).write_text(code)
        return ""

    def show(message, category, *_):
        if category is PolytaskWarning:
            print(f"PolytaskWarning: {message}")

    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings(action="always"):
        warnings.showwarning = show
        exec(code, names)
    return out.getvalue()


def run_shell(code: str, port: int, stack: contextlib.ExitStack) -> str:
    """Run a block. A server, which ends in &, gets a free port and lasts as long as the page."""
    code = code.replace("8000", str(port))
    if not code.endswith("&\n"):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        done = subprocess.run(["sh", "-ec", code], **options)
        assert done.returncode == 0, done.stdout
        return done.stdout
    server = stack.enter_context(subprocess.Popen(f"exec env {code[:-2]}", shell=True))
    stack.callback(server.terminate)
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return ""
        time.sleep(0.2)
    raise AssertionError("The server did not start.")


def outputs(page: Path) -> list[str]:
    """Run a page in the current folder, and give what each block prints."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, names = free.getsockname()[1], {}
    with (
        contextlib.ExitStack() as stack,
        patch.dict(os.environ, SETTINGS),
        pl.Config(tbl_width_chars=110),
    ):
        stack.callback(plt.close, "all")
        return [
            run_python(code, names) if language == "python" else run_shell(code, port, stack)
            for language, code, _ in BLOCK.findall(page.read_text("utf-8"))
        ]


def refresh(page: Path) -> None:
    def with_output(block: re.Match) -> str:
        lines = "".join(f"{line.rstrip()}\n" for line in next(printed).strip("\n").splitlines())
        return f"```{block[1]}\n{block[2]}```\n" + (f"\n```text\n{lines}```\n" if lines else "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text, printed = page.read_text("utf-8"), iter(outputs(page))
        page.write_text(BLOCK.sub(with_output, text), "utf-8")
        for name in PICTURE.findall(text):
            shutil.copy(name, page.parent)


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
    for each in [Path(name).resolve() for name in sys.argv[1:]] or pages():
        refresh(each)
    if not sys.argv[1:]:
        draw_the_idea()
