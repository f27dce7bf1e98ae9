import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.pipeline import make_pipeline

from polytask import CanonicalDistance, PolytaskError, Quantizer

V, W = np.array([[1.0, 2.0]]), np.array([[3.0, -1.0]])
LINE = pd.DataFrame({"x": np.linspace(-1.8, 1.8, 25)})


def powers(power, low, count=400):
    """Tasks a·xᵖ, with a evenly spread from `low` to 1."""
    slopes = low + (1 - low) * (np.arange(count) + 0.5) / count
    functions = [lambda x, a=a: a * x**power for a in slopes]
    return CanonicalDistance.from_functions(functions, discrepancy="absolute")


@pytest.mark.parametrize(
    ("power", "low", "x", "rho"), [(1, 0, 0.2, 0.35), (2, -1, -0.2, 0.385), (3, -1, -0.2, 0.3685)]
)
def test_sampling_recovers_examples_5_1_and_5_2(power, low, x, rho):
    assert powers(power, low).pairwise(np.array([[x]]), np.array([[0.9]])) == pytest.approx(rho)


def test_sampling_recovers_examples_6_1_and_6_2():
    rng, both = np.random.default_rng(0), np.vstack([V, W])
    linear = CanonicalDistance.from_outputs(both, both @ rng.uniform(-2, 2, (2, 100_000)))
    assert CanonicalDistance.linear_heads(2).pairwise(V, W) == pytest.approx(17.333333333333)
    assert linear.pairwise(V, W) == pytest.approx(17.333333, rel=0.02)
    signs = both @ rng.normal(size=(2, 100_000)) > 0
    threshold = CanonicalDistance.from_outputs(both, signs, discrepancy="zero_one")
    assert CanonicalDistance.threshold_heads().pairwise(V, W) == pytest.approx(0.45483276469913)
    assert threshold.pairwise(V, W) == pytest.approx(0.4548, abs=0.005)


def test_the_general_quantiser_finds_the_points_of_example_5_3():
    x = (np.arange(2000)[:, None] + 0.5) / 2000
    quantizer = Quantizer(6, powers(2, -1, count=4)).fit(x)
    points = [0.14234669, 0.37661394, 0.54517071, 0.68998302, 0.82069115, 0.94161159]
    assert_allclose(np.sort(quantizer.codebook_[:, 0]), points, atol=0.01)
    assert -quantizer.score(x) == pytest.approx(0.018894603, rel=0.002)


@pytest.mark.parametrize(("discrepancy", "power"), [("squared", 2), ("absolute", 1)])
def test_theorem_5_1_distortion_is_the_error_of_rebuilding_and_no_other_cells_do_better(
    discrepancy, power
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    outputs = np.sin(x @ rng.normal(size=(2, 30)))
    distance = CanonicalDistance.from_outputs(x, outputs, discrepancy=discrepancy)
    quantizer = Quantizer(5, distance).fit(x)
    at_codes = outputs[quantizer.code_rows_]
    error = np.mean(np.abs(quantizer.reconstruct(x, at_codes) - outputs) ** power)
    assert error == pytest.approx(-quantizer.score(x))
    euclidean = cdist(x, quantizer.codebook_).argmin(1)
    assert error < np.mean(np.abs(at_codes[euclidean] - outputs) ** power)


def test_a_model_recovers_the_distance_of_its_environment(model):
    x = LINE.to_numpy()
    own = cdist(np.sin(2 * x), np.sin(2 * x), "sqeuclidean")
    for centred, truth in ((True, own), (False, own + cdist(x, x, "sqeuclidean"))):
        found = CanonicalDistance(model, centred=centred).pairwise(LINE)
        scale = found.mean() / truth.mean()  # 40 tasks fix it only roughly
        assert 0.5 < scale < 2
        assert np.abs(found / scale - truth).mean() < 0.15 * truth.mean()


@pytest.mark.parametrize(("discrepancy", "power"), [("squared", 2), ("absolute", 1)])
def test_fitted_heads_give_the_mean_over_the_tasks_predictions(model, discrepancy, power):
    outputs = np.column_stack([model.predict(LINE.assign(task=task)) for task in model.tasks_])
    expected = np.mean(np.abs(outputs[:, None] - outputs) ** power, -1)
    distance = CanonicalDistance(model, heads="fitted", discrepancy=discrepancy)
    assert_allclose(distance.pairwise(LINE), expected, atol=1e-8)


def test_it_plugs_into_scikit_learn(model):
    distance, queries = CanonicalDistance(model), LINE + 0.03
    found, positions = distance.kneighbors(queries, LINE, 3)
    assert_allclose(found, np.sort(distance.pairwise(queries, LINE))[:, :3], atol=1e-12)
    direct = NearestNeighbors(n_neighbors=3, metric=distance, algorithm="brute")
    assert_array_equal(direct.fit(LINE.values).kneighbors(queries.values[:3])[1], positions[:3])
    pipeline = make_pipeline(distance, KNeighborsRegressor(1, metric=distance.metric))
    assert_array_equal(pipeline.fit(LINE, np.arange(25)).predict(queries), positions[:, 0])
    by_matrix = AgglomerativeClustering(3, metric="precomputed", linkage="average")
    by_points = make_pipeline(distance, AgglomerativeClustering(3, linkage="average"))
    matrix = distance.pairwise(LINE, squared=False)
    assert_array_equal(by_matrix.fit_predict(matrix), by_points.fit_predict(LINE))


def test_a_network_extends_sampled_distances_to_unseen_inputs():
    rng = np.random.default_rng(0)
    x, unseen = rng.uniform(-1, 1, (2, 60, 1))
    sampled = CanonicalDistance.from_outputs(x, x**2 * [-1, 1])
    with pytest.raises(PolytaskError, match="not sampled"):
        sampled.pairwise(unseen)
    truth = cdist(unseen**2, unseen**2, "sqeuclidean")
    assert np.abs(sampled.learn(x).pairwise(unseen) - truth).mean() < 0.1 * truth.mean()


def test_codes_are_rows_of_the_table_and_too_many_are_refused(model, curves):
    quantizer = Quantizer(4, CanonicalDistance(model)).fit(curves)
    pd.testing.assert_frame_equal(quantizer.codebook_, curves.iloc[quantizer.code_rows_])
    assert_array_equal(quantizer.predict(quantizer.codebook_), np.arange(4))
    with pytest.raises(PolytaskError, match="only 2 of the rows"):
        Quantizer(3).fit([[0.0], [1.0], [1.0]])
