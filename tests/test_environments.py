import numpy as np
import pytest
from numpy.testing import assert_array_equal

from polytask import PolytaskError
from polytask.environments import (
    BinaryNetworks,
    Environment,
    Powers,
    Sinusoids,
    Symmetric,
    Translations,
)


class FirstPixel:
    def predict(self, X):
        return X["x0"].to_numpy()


@pytest.mark.parametrize(
    ("world", "n_inputs"), [(Translations(), 40), (Symmetric(), 385), (BinaryNetworks(), 32)]
)
def test_the_exact_error_is_the_limit_of_sampling(world, n_inputs):
    assert len(np.unique(world.support()[0], axis=0)) == n_inputs
    sample = world.sample(3, 20_000, random_state=0)
    sampled = ((sample.table["x0"] - sample.table["y"]) ** 2).mean()
    assert sample.true_error(FirstPixel()) == pytest.approx(sampled, rel=0.02)


def test_the_14_tasks_ignore_where_an_object_is():
    inputs, tasks = Translations().support()[0], Translations().all_tasks().values()
    assert len({tuple(task(inputs)) for task in tasks}) == 14
    for task in tasks:
        assert np.ptp(task(inputs)) == 1
        assert_array_equal(task(np.roll(inputs, 3, axis=1)), task(inputs))


@pytest.mark.parametrize("world", [Powers(), Sinusoids()])
def test_an_infinite_environment_gives_fresh_rows_but_no_exact_error(world):
    sample = world.sample(2, 3, random_state=0)
    assert sample.table.equals(world.sample(2, 3, random_state=0).table)
    assert world.sample(sample.tasks, 5).table["task"].to_list() == ["t0"] * 5 + ["t1"] * 5
    with pytest.raises(PolytaskError, match="no exact error"):
        sample.true_error(FirstPixel())


def test_a_users_environment_needs_two_methods():
    class Doubles(Environment):
        def draw_task(self, rng):
            return lambda x: 2 * x[:, 0]

        def support(self):
            return np.array([[1.0], [3.0]]), np.array([0.75, 0.25])

    assert Doubles().sample(2, 4).true_error(FirstPixel()) == 0.75 * 1 + 0.25 * 9
