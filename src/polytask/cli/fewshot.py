"""`polytask fewshot`: learn an embedding from classes, and label files from a few examples."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from polytask.cli.models import check_model
from polytask.cli.options import AS_FOUND, Json, Model, ModelOut, Reading, Seed, TableOut, Words
from polytask.cli.output import beside, check_destination, emit, note, show
from polytask.errors import PolytaskError
from polytask.persistence.estimator import fitted_of

if TYPE_CHECKING:
    from polytask.fewshot.classifier import FewShotClassifier

Examples = Annotated[
    Path,
    Parameter(
        allow_leading_hyphen=True,
        help="A table, or a folder with a folder of images for each class.",
    ),
]
Target = Annotated[str | None, Parameter(help="A table's column of labels.")]


def train(
    examples: Examples,
    /,
    *,
    output: ModelOut,
    target: Target = None,
    drop: Words = (),
    junk: str | None = None,
    loss: Literal["softmax", "exponential", "linear", "angular"] = "softmax",
    augment: Literal["none", "jitter", "turns"] = "jitter",
    size: int = 28,
    steps: int | None = None,
    device: str = "cpu",
    seed: Seed = 0,
    reading: Reading = AS_FOUND,
) -> None:
    """Learn an embedding from labelled examples, and save the model.

    Args:
        drop: Columns of a table that are not features.
        junk: A label that means "none of these".
        augment: How to vary images; turns makes new classes from rotations and mirror images.
        size: Images are resized to so many pixels a side.
        steps: Of training; by default they grow with the number of examples.
    """
    check_destination(output, examples)
    from polytask.checks import at_most, count
    from polytask.cli.problems import columns
    from polytask.fewshot.classifier import FewShotClassifier
    from polytask.tables import images, limits

    X: Any
    y: Any = target
    if examples.is_dir():
        at_most("--size", count("--size", size), limits.IMAGE_SIDE)
        files = images.find_images(examples)
        X, y = images.read_images(files, (size, size), None), images.folder_labels(examples, files)
    elif target is None:
        raise PolytaskError(
            f"{examples} is not a folder, so name its column of labels with --target."
        )
    else:
        X = reading.read(examples, [target])
        X = X.without(columns(X, drop))
    options: dict[str, Any] = {"junk": junk, "loss": loss, "augment": augment, "n_steps": steps}
    model = FewShotClassifier(device=device, random_state=seed, verbose=True, **options).fit(X, y)
    model.set_params(verbose=False).save(output)
    print(f"Learnt an embedding from {len(model.classes_):,} classes.")
    note(f"Saved the model to {output}.")


def label(
    model: Model,
    file: Annotated[
        Path, Parameter(allow_leading_hyphen=True, help="A table, an image or a folder.")
    ],
    /,
    *,
    support: Path | None = None,
    target: Target = None,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Write each row's or image's likeliest class, and its probability.

    Args:
        support: Labelled examples, whose classes replace those that the model was trained on.
    """
    check_destination(output, model, file, support or file)
    import polars as pl

    learner = _open(model)
    if support:
        learner = learner.adapt(*_labelled(learner, support, target, reading), replace=True)
    X, files = _inputs(learner, file, reading, [])
    chances = learner.predict_proba(X)
    results = {
        "prediction": learner.classes_[chances.argmax(1)].tolist(),
        "probability": chances.max(1),
    }
    from polytask.tables.frames import as_table

    table = as_table(pl.DataFrame({"file": list(map(str, files))})) if files else X
    emit([beside(table, results, output)], output)


def score(
    model: Model,
    examples: Examples,
    /,
    *,
    target: Target = None,
    ways: int = 5,
    shots: int = 1,
    episodes: int = 1000,
    seed: Seed = 0,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Score N-way K-shot episodes. Use classes that the model was not trained on."""
    learner = _open(model)
    sizes = {"ways": ways, "shots": shots, "episodes": episodes, "random_state": seed}
    X, y = _labelled(learner, examples, target, reading)
    show(learner.score_episodes(X, y, **sizes), as_json=as_json)


def demo(*, seed: Seed = 0) -> None:
    """Learn from five digits, then tell the other five apart from one example. Works offline."""
    import numpy as np
    from sklearn.datasets import load_digits

    from polytask.arguments import generator
    from polytask.fewshot.classifier import FewShotClassifier
    from polytask.fewshot.episodes import score_episodes

    digits = load_digits()
    print("One-shot accuracy on five new digits. Data: scikit-learn's, by Alpaydin and Kaynak.\n")
    print(f"  {'learnt from':14}{'embedding':12}raw pixels")
    # So few classes teach little, and the gain turns on which they are: so show several halves.
    for taught in ((0, 1, 2, 3, 4), (5, 6, 7, 8, 9), (0, 2, 4, 6, 8), (1, 3, 5, 7, 9)):
        new = ~np.isin(digits.target, taught)
        learner = FewShotClassifier(augment="turns", random_state=seed, verbose=True)
        learner.fit(digits.images[~new], digits.target[~new])
        learnt, raw = (
            score_episodes(points, digits.target[new], 5, 1, 500, generator(seed)).accuracy
            for points in (learner.transform(digits.images[new]), digits.data[new])
        )
        print(f"  {' '.join(map(str, taught)):14}{learnt:<12.1%}{raw:.1%}", flush=True)


def _open(path: Path) -> FewShotClassifier:
    from polytask.estimators.loading import load

    model = load(path)
    check_model(path, type(model).__name__, ("FewShotClassifier",), "polytask fewshot train")
    return model


def _inputs(
    learner: FewShotClassifier, path: Path, reading: Reading, more: list[str]
) -> tuple[Any, list[Path]]:
    from polytask.fewshot.features import TableFeatures
    from polytask.tables import images

    features = fitted_of(learner).embedding.features
    if isinstance(features, TableFeatures):
        return reading.read(path, [*features.needed, *more]), []
    files = images.find_images(path) if path.is_dir() else [path]
    return images.read_images(files, features.shape[1:], features.shape[0]), files


def _labelled(
    learner: FewShotClassifier, path: Path, target: str | None, reading: Reading
) -> tuple[Any, Any]:
    from polytask.tables.images import folder_labels

    target = target or fitted_of(learner).label_column
    X, files = _inputs(learner, path, reading, [target])
    if files and not path.is_dir():
        raise PolytaskError(f"{path} must be a folder with a folder of images for each class.")
    return X, folder_labels(path, files) if files else target


HELP = "Classify tables or images from a few examples of each class."
COMMANDS = (demo, train, label, score)
