import json

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from polytask.environments import BinaryNetworks, Translations
from polytask.experiments import binary, characters, direct, margins, retinas
from polytask.experiments.distortion import quadratic_codes
from polytask.experiments.lab import Lab, grid
from polytask.joint.stacks import SigmoidStack

# Baxter (1994), table 4.1: each layer's weights node by node, then its thresholds.
TABLE_4_1 = """
    -7.7 0.8 -7.0 -5.4 -3.2 -4.3 -1.8 -4.5 -4.8 -3.1
    5.4 5.6 5.8 5.3 5.7 6.0 5.6 5.5 5.5 5.5
    -9.2 -13.1 -8.4 -10.8 -8.8 -8.0 -9.6 -8.8 -9.3 -9.2
    0.5 -16.8 10.5
    -2.3 20.0 -20.0   -5.9 15.4 -17.6   -16.2 -0.3
"""


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, quick=True, n_jobs=1)


def test_the_trunk_of_table_4_1_detects_objects_wherever_they_are():
    weights, inputs = np.array(TABLE_4_1.split(), float), Translations().support()[0]
    trunk = SigmoidStack((10, 3, 2), is_head=False)
    outputs = trunk(torch.tensor(weights), torch.tensor(inputs.T)).T.numpy()
    by_object = outputs.reshape(4, 10, 2)
    expected = [
        [3.81205499e-10, 2.52211052e-4],
        [9.81180010e-8, 0.435783268],
        [4.45589850e-3, 0.998936792],
        [0.976322784, 0.999999705],
    ]
    assert_allclose(by_object.mean(1), expected, rtol=1e-6)
    assert np.ptp(by_object, axis=1).max() < 0.025
    assert_array_equal(cdist(outputs, expected).argmin(1), np.arange(40) // 10)


def test_the_formulas_have_their_reference_values():
    plus, minus = np.array([[[3, 1], [0, 2]], [[1, 1], [2, 2]]])
    assert binary.empirical_loss(plus, minus) == pytest.approx(1 / 3)
    assert direct.spread(np.arange(10.0)) == pytest.approx(4.062019202318)
    points = [0.14234669, 0.37661394, 0.54517071, 0.68998302, 0.82069115, 0.94161159]
    assert_allclose(quadratic_codes(6), points, rtol=1e-7)


def test_formula_4_1_is_the_loss_of_the_best_of_all_256_heads():
    table = BinaryNetworks().sample(1, 22, random_state=0).table
    x, y = table.drop("task", "y").to_numpy(), table["y"].to_numpy()
    losses = binary.empirical_loss(*binary._counts(table))
    heads = 2 * (np.arange(256)[:, None] >> np.arange(8) & 1) - 1
    for trunk in (0, 777, 20_001):
        cell = (x @ binary._trunks()[0][trunk].T > 0) @ [1, 2, 4]
        assert losses[trunk] == pytest.approx((heads[:, cell] != y).mean(1).min())
    assert (len(losses), losses.min()) == (2**15, 0)


def test_an_interrupted_sweep_resumes_where_it_stopped(lab):
    calls = []

    def measure(lab, n):
        calls.append(n)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return [{"square": n * n}]

    with pytest.raises(KeyboardInterrupt):
        lab.sweep("squares", measure, grid(n=range(4)))
    assert lab.sweep("squares", measure, grid(n=range(4)))["square"].to_list() == [0, 1, 4, 9]
    assert calls == [0, 1, 2, 2, 3]


def test_the_command_writes_tables_figures_and_claims(run, tmp_path):
    out, _ = run("reproduce distortion --quick --out here")
    claims = json.loads((tmp_path / "here/summary.json").read_text())["claims"]
    assert (
        [claim["reproduced"] for claim in claims]
        == [True] * out.count("Reproduced: ")
        == [True] * 3
    )
    names = {path.name for path in (tmp_path / "here").iterdir()}
    assert names == {"codes.csv", "codes.png", "distances.csv", "distances.png", "summary.json"}
    assert "--data" in run("reproduce characters --out here", status=2)[1]
    assert "neither" in run("reproduce characters --out here --data here/codes.csv", status=2)[1]


def test_one_cell_of_each_sweep(lab):
    [cell] = retinas.measure_cell(lab, "symmetric", "redraw", 0, 9, 81)
    assert cell["solved"]
    assert max(cell["error"], cell["trunk_error"]) < 0.01
    learnt = pl.DataFrame(direct.simulate(lab, 10, 0.01, 30, 5))
    assert learnt["misclassified"].mean() < 0.02
    [bound] = margins.simulate(lab, 20_000)
    assert 0.045 < bound["true error (estimate)"] < bound["margin bound"] < 0.7
    assert bound["measured (a lower estimate)"] < bound["upper bound"]
    known, new = characters.simulate(lab, 0, 3, 8, ways=3, steps=10)
    assert known["error"] < new["error"] < 0.6
