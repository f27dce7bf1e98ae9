"""The experiment that Baxter 4.3 proposes: do more characters need fewer examples each?"""

from __future__ import annotations

import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import euclidean_distances

from polytask.errors import PolytaskError
from polytask.experiments.lab import Claim, Lab, Row, grid, mean
from polytask.fewshot.classifier import FewShotClassifier
from polytask.model.arrays import Index
from polytask.model.ragged import rank_within
from polytask.report.sweeps import curves
from polytask.tables import images

_DRAWINGS, _NEW_SHARE = 20, 0.3
_ENOUGH = 0.1  # an error rate
_KNOWN, _NEW = "new drawings of the training characters", "new characters, from one drawing"


@cache
def _read(path: Path | None) -> tuple[NDArray[Any], Index]:
    """Images, and their characters from 0."""
    if path is None:
        digits = load_digits()
        return digits.images, digits.target
    if path.is_dir():
        files = images.find_images(path)
        pixels, names = images.read_images(files, (28, 28), 1), images.folder_labels(path, files)
    else:
        try:
            with np.load(path) as arrays:
                pixels, names = arrays["images"], arrays["character"]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise PolytaskError(
                f"{path} is neither a folder of Omniglot's images nor an .npz file with the "
                "arrays 'images' and 'character'."
            ) from None
    _, labels, sizes = np.unique(names, return_inverse=True, return_counts=True)
    if len(sizes) < 50 or sizes.min() < _DRAWINGS or len(labels) != len(pixels):
        raise PolytaskError(f"{path} needs 50 characters or more, with {_DRAWINGS} images of each.")
    return pixels, labels


def simulate(lab: Lab, simulation: int, n: int, m: int, ways: int, steps: int) -> list[Row]:
    """Both errors are among `ways` characters at a time, so that every n faces the same test."""
    (pixels, labels), rng = _read(lab.data), lab.rng(simulation)
    character = rng.permutation(labels.max() + 1)[labels]
    drawing = rank_within(character, rng.random(len(labels)))
    train, new = (character < n) & (drawing < m), character >= _n_old(labels)
    model = FewShotClassifier(n_steps=steps, random_state=rng).fit(pixels[train], character[train])
    test = (character < min(n, 100) // ways * ways) & (drawing >= 15)
    points = model.transform(pixels[train])
    centres = np.array([points[character[train] == each].mean(0) for each in model.classes_])
    distances = euclidean_distances(model.transform(pixels[test]), centres)
    distances[character[test, None] // ways != np.arange(n) // ways] = np.inf
    fresh = model.score_episodes(pixels[new], character[new], ways=ways, episodes=500)
    return [
        {"test": _KNOWN, "error": np.mean(distances.argmin(1) != character[test])},
        {"test": _NEW, "error": 1 - fresh.accuracy},
    ]


def _n_old(labels: Index) -> int:
    return round((1 - _NEW_SHARE) * (int(labels.max()) + 1))


def run(lab: Lab) -> list[Claim]:
    if lab.data is None and not lab.quick:
        raise PolytaskError(
            "Give the path to Omniglot with --data, or use the digits with --quick."
        )
    n_old = _n_old(_read(lab.data)[1])
    counts = [n for n in (10, 30, 100, 300, 1000) if n <= n_old] if lab.data else [3, n_old]
    ways, steps = counts[0], 30 if lab.quick else 200
    sizes = {
        "n": counts,
        "m": (2, 8) if lab.quick else (2, 5, 15),
        "ways": [ways],
        "steps": [steps],
    }
    results = lab.sweep("errors", simulate, grid(simulation=range(1 if lab.data else 6), **sizes))
    labels = {"m": "examples of each character", "error": f"error among {ways} characters"}
    title = "Section 4.3: one trunk for n characters"
    plot = curves(
        results, "m", "error", line="n", panel="test", title=title, labels=labels, sharey=False
    )
    lab.figure("errors", plot)

    few, many, most = counts[0], counts[-1], max(results["m"])
    means = results.filter(test=_KNOWN).group_by("n", "m").agg(pl.mean("error"))
    enough = means.filter(pl.col("error") < _ENOUGH)
    needed = [f"{min(enough.filter(n=n)['m'], default=f'over {most}')} for {n}" for n in counts]
    known = [mean(results, "error", test=_KNOWN, n=n, m=2) for n in (few, many)]
    new = [mean(results, "error", test=_NEW, n=n, m=most) for n in (few, many)]
    return [
        Claim(
            "More characters need fewer examples each.",
            f"With 2 examples, the error is {known[0]:.1%} for {few} characters and {known[1]:.1%} "
            f"for {many}. Examples for an error below {_ENOUGH:.0%}: {', '.join(needed)}.",
            known[1] < known[0],
        ),
        Claim(
            "A trunk from a few characters transfers poorly, and one from many transfers well.",
            f"The one-shot error on new characters is {new[0]:.1%} after {few}, and {new[1]:.1%} "
            f"after {many}.",
            new[1] < new[0] / 2,
        ),
    ]
