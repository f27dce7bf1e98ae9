"""Where the work runs does not change the model."""

import threading
from functools import partial

import pytest
from numpy.testing import assert_array_equal

from polytask import MultiTaskRegressor
from polytask.training.scale.threads import side_by_side
from samples import curve_tasks


def test_calls_run_at_once_and_answer_in_order(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both = threading.Barrier(2, timeout=30)
    assert sorted(side_by_side([both.wait, both.wait])) == [0, 1]
    assert side_by_side([partial(pow, i, 2) for i in range(7)]) == [i**2 for i in range(7)]


def test_a_worker_with_one_core_starts_no_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(side_by_side([threading.get_ident] * 3)) == {threading.get_ident()}


@pytest.mark.parametrize("place", range(3))
def test_an_error_in_any_call_reaches_the_caller(monkeypatch, place):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pytest.raises(ZeroDivisionError):
        side_by_side([partial(divmod, 1, i - place) for i in range(3)])


def test_one_core_and_two_give_the_same_model_in_silence(monkeypatch, capfd):
    table, answers = curve_tasks(40, 16), []
    for cores in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", cores)
        answers.append(MultiTaskRegressor("task", random_state=0).fit(table, "y").predict(table))
    assert_array_equal(*answers)
    assert capfd.readouterr() == ("", "")
