"""The command that runs the papers' experiments."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Literal

from polytask.cli.options import Jobs, Seed
from polytask.cli.output import make_folder, note
from polytask.errors import PolytaskError
from polytask.report.text import paragraphs

Name = Literal[
    "binary", "translation", "symmetric", "distortion", "direct", "characters", "margins"
]


def reproduce(
    name: Name,
    /,
    *,
    out: Path,
    quick: bool = False,
    data: Path | None = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> None:
    """Run one of the papers' experiments. After an interruption, the same command resumes.

    Args:
        name: The experiment.
        out: The folder for the tables, the figures and summary.json.
        quick: Run a smaller, noisier version, in under a minute.
        data: For characters: Omniglot, as its folder of images or as an .npz file.
    """
    if data and name != "characters":
        raise PolytaskError("Only the experiment 'characters' takes --data.")
    if not jobs or seed < 0:
        raise PolytaskError("--jobs cannot be 0, and --seed cannot be negative.")
    make_folder(out)
    from polytask.experiments import lab

    bench = lab.Lab(out, quick, seed, jobs, data)
    if name in ("translation", "symmetric"):
        claims = import_module("polytask.experiments.retinas").run(bench, name)
    else:
        claims = import_module(f"polytask.experiments.{name}").run(bench)
    bench.finish(name, claims)
    outcome = {True: "Reproduced", False: "Not reproduced"}
    print(paragraphs(*(f"{outcome[c.reproduced]}: {c.paper} {c.measured}" for c in claims)))
    note(f"Wrote the tables, figures and summary.json to {out}.")
