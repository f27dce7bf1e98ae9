import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import polytask
from polytask import CanonicalDistance, JointNetwork, ModelFileError, PolytaskError, PolytaskWarning
from polytask.environments import Symmetric, Translations
from samples import curve_tasks, first_rows, rmse

WORLD = Translations()


def network(**options):
    return JointNetwork("task", **{"trunk": (3, 2), "head": (2,), "random_state": 0} | options)


@pytest.fixture(scope="module")
def many():
    sample = WORLD.sample(17, 31, random_state=0)
    return sample, network().fit(sample.table, "y")


def test_more_tasks_need_fewer_rows_each(many):
    sample, together = many
    alone = network(trunk=(), head=(3, 2, 2)).fit(sample.table, "y")
    assert together.solved_
    assert together.score(sample.table, "y") > 0.999
    assert alone.solved_
    assert sample.true_error(together) < 0.02 < 0.08 < sample.true_error(alone)


def test_the_trunk_transfers_to_every_task(many):
    everything = WORLD.sample(WORLD.all_tasks(), 1)
    adapted = many[1].adapt(everything.whole().drop("probability"), "y")
    assert everything.true_error(adapted) < 0.01
    assert_array_equal(adapted.transform(many[0].table), many[1].transform(many[0].table))
    assert (len(many[1].tasks_), len(adapted.tasks_)) == (17, 31)


def test_learning_with_the_trunk_beats_learning_without(many):
    new = WORLD.sample(WORLD.all_tasks(), 15, random_state=1)
    alone = network(trunk=(), head=(3, 2, 2)).fit(new.table, "y")
    assert 3 * new.true_error(many[1].adapt(new.table, "y")) < new.true_error(alone)


def test_the_thesis_procedure_meets_its_stopping_rule_within_its_limits():
    table = Symmetric().sample(3, 40, random_state=0).table
    model = network(trunk=(3,), head=(), method="thesis", n_restarts=32).fit(table, "y")
    misses = np.abs(model.predict(table) - table["y"].to_numpy())
    assert misses.max() < 0.0101 or np.mean(misses**2) < 1e-6
    assert model.error_ == pytest.approx(np.mean(misses**2), rel=1e-3)
    assert model._fitted.weights[:30].abs().max() <= 20


def test_the_error_counts_tasks_equally_whatever_their_sizes_and_heads():
    table = pd.concat([curve_tasks(2, 40), curve_tasks(3, 4, prefix="small")])
    weight = np.linspace(1, 3, len(table))
    model = network(head={"t0": (3, 2), None: ()}, n_restarts=2, max_rounds=1)
    squares = (model.fit(table, "y", weight).predict(table) - table["y"]) ** 2
    totals = (
        pd.DataFrame({"squares": squares * weight, "weight": weight}).groupby(table["task"]).sum()
    )
    assert model.error_ == pytest.approx((totals["squares"] / totals["weight"]).mean(), rel=1e-3)
    assert not model.solved_
    assert [heads.weights.shape for heads in model._fitted.heads] == [(4, 3), (1, 20)]


def test_modules_are_trained_saved_and_filled_in(tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        trunk = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 3))
        head = {None: nn.Linear(3, 1), "t1": (2,)}
    options = {"n_restarts": 2, "max_rounds": 1, "head_penalty": 0.01}
    model = network(trunk=trunk, head=head, **options).fit(curve_tasks(20, 15), "y")
    support, query = first_rows(curve_tasks(10, 20, seed=1, prefix="new"), 10)
    adapted = model.adapt(support, "y")
    assert rmse(adapted, query) < 0.4
    adapted.save(tmp_path / "m")
    loaded = polytask.load(tmp_path / "m", trunk=trunk, head=head)
    assert_array_equal(loaded.predict(query), adapted.predict(query))
    with pytest.raises(ModelFileError, match="head=module"):
        polytask.load(tmp_path / "m", trunk=trunk)


def test_an_unseen_task_gets_the_mean_head_and_the_distance_is_over_the_heads(many):
    model, x = many[1], pd.DataFrame(WORLD.support()[0]).add_prefix("x")
    outputs = np.column_stack([model.predict(x.assign(task=task)) for task in model.tasks_])
    with pytest.warns(PolytaskWarning, match="no rows of"):
        assert_allclose(model.predict(x.assign(task="unseen")), outputs.mean(1))
    expected = np.mean((outputs[:, None] - outputs) ** 2, -1)
    assert_allclose(CanonicalDistance(model).pairwise(x), expected, atol=1e-9)


def test_a_known_task_is_only_replaced(many):
    rows = many[0].table.filter(task="t0")
    flipped = rows.with_columns(y=1 - rows["y"])
    with pytest.raises(PolytaskError, match="replace=True"):
        many[1].adapt(flipped, "y")
    assert_allclose(
        many[1].adapt(flipped, "y", replace=True).predict(rows), flipped["y"], atol=0.02
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trunk": "auto"}, "tuple of widths"),
        ({"head": (0,)}, "width of the head"),
        ({"head": {"t0": ()}}, "no network for the task 't1'"),
        ({"head": nn.Linear(2, 2)}, "one score"),
        ({"trunk": nn.Linear(7, 2)}, "cannot read 1 column"),
        ({"method": "adam"}, "method"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(PolytaskError, match=message):
        network(**options).fit(curve_tasks(2, 3), "y")
