import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from torch import nn

import polytask
from polytask import FewShotClassifier, PolytaskError
from polytask.fewshot import metric


def blobs(n_classes, n_rows, seed=0, first=0):
    """Classes differ in three columns, and seven more hold louder noise."""
    rng = np.random.default_rng(seed)
    label = np.repeat(np.arange(n_classes), n_rows)
    signal = rng.normal(size=(n_classes, 3))[label] + 0.05 * rng.normal(size=(len(label), 3))
    x = np.hstack([signal, 3 * rng.normal(size=(len(label), 7))])
    return x, np.array([f"c{first + i:02}" for i in label])


@pytest.fixture(scope="module")
def learner():
    return FewShotClassifier(junk="none", n_steps=150, random_state=0).fit(*blobs(40, 15))


def test_the_loss_of_6_2_has_its_reference_value():
    points, labels = torch.tensor([[0], [0.05], [0.2]]).double(), torch.tensor([0, 0, 1])
    loss = metric.class_loss("exponential", points, labels, torch.tensor(0.01).double(), 2)
    assert 3 * float(loss) == pytest.approx(0.12074711)


@pytest.mark.parametrize(("loss", "side"), [("linear", 1.0), ("angular", (8 / 3) ** 0.5)])
def test_error_6_1_puts_classes_on_the_corners_of_a_simplex(loss, side):
    x, y = blobs(4, 20)
    points = FewShotClassifier(loss=loss, width=3, n_steps=1500, random_state=0).fit(x[:, :3], y)
    corners = points.transform(x[:, :3]).reshape(4, 20, 3).mean(1)
    assert_allclose(pdist(corners), side, rtol=0.05)


def test_new_classes_are_learnt_from_one_example(learner):
    x, y = blobs(5, 20, seed=1, first=50)
    replaced, added = (learner.adapt(x[::20], y[::20], replace=r) for r in (True, False))
    assert replaced.classes_.tolist() == [*y[::20], "none"]
    assert (len(learner.classes_), len(added.classes_)) == (41, 46)
    assert_allclose(replaced.predict_proba(x).sum(1), 1)
    assert learner.score_episodes(x, y, episodes=50).lower > 0.85


def test_rows_of_other_classes_are_answered_with_none_of_these(learner):
    x, y = blobs(12, 20, seed=2, first=50)
    known = learner.adapt(x[:60:4], y[:60:4], replace=True)
    assert np.mean(known.predict(x[:60]) == y[:60]) > 0.8
    assert np.mean(known.predict(x[60:]) == "none") > 0.7


@pytest.mark.parametrize("loss", ["softmax", "exponential"])
def test_junk_rows_train_the_embedding(loss):
    x, y = blobs(40, 10)
    y = np.where(y >= "c04", "none", y)
    model = FewShotClassifier(loss=loss, junk="none", random_state=0).fit(x[::2, :3], y[::2])
    right = model.predict(x[1::2, :3]) == y[1::2]
    assert min(right[:20].mean(), right[20:].mean()) > 0.8


def test_images_are_learnt_saved_and_loaded_without_touching_global_state(tmp_path):
    digits, state = load_digits(), torch.random.get_rng_state()
    images, labels = digits.images[:400], digits.target[:400]
    model = FewShotClassifier(n_steps=30, random_state=0).fit(images[:300], labels[:300])
    assert model.score(images[300:], labels[300:]) > 0.85
    model.save(tmp_path / "m")
    loaded = polytask.load(tmp_path / "m")
    assert_array_equal(loaded.predict_proba(images), model.predict_proba(images))
    assert torch.equal(state, torch.random.get_rng_state())
    with pytest.raises(PolytaskError, match="Resize"):
        model.predict(images[:, :4])


def test_a_users_module_is_copied_and_filled_in_on_loading(tmp_path):
    (x, y), module = blobs(6, 6), nn.Linear(10, 4)
    before = module.weight.detach().clone()
    model = FewShotClassifier(trunk=module, n_steps=20, random_state=0).fit(x, y)
    model.save(tmp_path / "m")
    assert torch.equal(module.weight, before)
    assert_array_equal(polytask.load(tmp_path / "m", trunk=module).transform(x), model.transform(x))
