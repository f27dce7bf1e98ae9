import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import polytask
from formats.make import modules
from formats.questions import (
    IMAGES,
    answers,
    assert_as_pinned,
    corrections,
    differences,
    expected,
    name_of,
    rows,
)
from polytask.fewshot import saving as fewshot
from polytask.joint import saving as joint
from polytask.persistence.migrations import FORMAT_VERSION
from polytask.persistence.records import model_records
from polytask.persistence.version_2 import BUILDERS

HERE = Path(__file__).parent
SAVED = sorted(HERE.glob("version_*/*.safetensors"))
FIRST_ANSWERS = json.loads((HERE / "version_1/answers.json").read_text())


@pytest.mark.parametrize("path", SAVED, ids=name_of)
def test_a_file_of_every_format_gives_its_answers_and_so_does_its_copy(path, tmp_path):
    model = polytask.load(path, **modules(path.stem))
    model.save(tmp_path / "copy")
    copy = polytask.load(tmp_path / "copy", **modules(path.stem))
    found = answers(path.stem, model)
    assert answers(path.stem, copy) == found
    assert_as_pinned(found, path)


@pytest.mark.parametrize("place", range(len(corrections())))
def test_a_correction_has_a_reason_and_holds_only_answers_that_changed(place):
    correction = corrections()[place]
    assert correction["reason"]
    assert correction["answers"]
    for name, corrected in correction["answers"].items():
        path = HERE / f"{name}.safetensors"
        assert differences(corrected, expected(path, place), path) == list(corrected)


@pytest.mark.parametrize("name", FIRST_ANSWERS)
def test_the_answers_that_came_with_the_first_release_hold(name):
    model = polytask.load(HERE / f"version_1/{name}.safetensors", **modules(name))
    asked = pd.concat([rows("t", 6)[:4], rows("new", 1)[3:5]])
    if isinstance(model, polytask.FewShotClassifier):
        found = model.predict_proba(IMAGES[:3] if "images" in name else asked[:3]).ravel()
    elif isinstance(model, polytask.JointNetwork):
        found = model.predict(asked)
    else:  # the intervals came first; the representation is still exact
        found = model.transform(asked)[:, :2].ravel()
    assert_allclose(found, FIRST_ANSWERS[name][-len(found) :], rtol=1e-3, atol=1e-4)


def test_an_older_file_sorts_its_grades_too():
    model = polytask.load(HERE / "version_2/grades_unsorted.safetensors")
    assert (model.classes_.tolist(), model.grades_.tolist()) == (["a", "b", "c"], ["c", "b", "a"])


def test_todays_format_has_a_file_for_every_kind_of_record():
    saved = b"".join(map(Path.read_bytes, HERE.glob(f"version_{FORMAT_VERSION}/*.safetensors")))
    tags = model_records() | joint.RECORDS | fewshot.RECORDS | fewshot.NETWORKS
    assert [tag for tag in tags if f'\\"{tag}\\"'.encode() not in saved] == []


@pytest.mark.parametrize("classes", [3, 17, 200])
def test_an_older_classifier_gets_the_quasi_random_points_that_it_had(classes):
    ours = np.reshape(BUILDERS["likelihood categorical"](classes).shape, (classes, -1))
    theirs = torch.quasirandom.SobolEngine(classes, scramble=True, seed=0).draw(ours.shape[1])
    np.testing.assert_array_equal(ours, theirs.T)


def test_an_older_file_with_crossed_ids_knows_its_training_table():
    model = polytask.load(HERE / "version_2/crossed.safetensors")
    with pytest.raises(polytask.PolytaskError, match="learnt from"):
        polytask.certify(model, rows("t", 12), "y", scope="known")


def test_a_first_release_forecast_still_widens_with_the_horizon():
    model, asked = polytask.load(HERE / "version_1/dated.safetensors"), rows("t", 8)[-8:]
    near, far = (
        np.diff(model.predict_interval(asked.assign(day=asked["day"] + pd.Timedelta(days, "D"))))
        for days in (0, 400)
    )
    assert (1.1 * near < far).all()
    assert (far < 30 * near).all()
