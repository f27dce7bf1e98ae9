"""Generalisation bounds, on NumPy and SciPy alone.

The names in `__all__` are public, and the submodules are not. Logarithms are natural, `delta` is
the chance that a statement fails, and a matrix of function values has one column per function.
"""

from polytask.bounds.capacity import (
    LayeredNetwork,
    learning_impedance,
    log_capacity,
    log_capacity_composition,
    log_capacity_product,
    log_capacity_shared,
)
from polytask.bounds.complexity import (
    Layer,
    contraction,
    coordinate_complexity,
    halfspace_complexity,
    mcdiarmid_log_tail,
    network_complexity,
    symmetrisation,
    vc_complexity,
)
from polytask.bounds.conformal import conformal_known_tasks, conformal_new_task, conformal_one_task
from polytask.bounds.covering import covering_number, packing_number
from polytask.bounds.margins import head_margin_bound, margin_bound
from polytask.bounds.means import bernstein_upper, betting_upper, kl_upper, known_tasks_upper
from polytask.bounds.monte_carlo import estimate_complexity, sample_complexity
from polytask.bounds.pac_bayes import (
    gaussian_kl,
    gibbs_clipped_square,
    gibbs_error,
    pac_bayes_upper,
)
from polytask.bounds.records import Bound, Bracket, Complexity, LowerEstimate
from polytask.bounds.sample_sizes import (
    d_nu,
    family_accuracy,
    family_rows_per_task,
    guaranteed_accuracy,
    log_failure_probability,
    risk_interval,
    rows_for_one_task,
    rows_per_task,
    tasks_for_distance,
    tasks_for_transfer,
)
from polytask.bounds.shattering import (
    halfspaces_shatter,
    log_growth,
    log_halfspace_count,
    shatters,
    vc_dimension,
)

__all__ = [
    "Bound",
    "Bracket",
    "Complexity",
    "Layer",
    "LayeredNetwork",
    "LowerEstimate",
    "bernstein_upper",
    "betting_upper",
    "conformal_known_tasks",
    "conformal_new_task",
    "conformal_one_task",
    "contraction",
    "coordinate_complexity",
    "covering_number",
    "d_nu",
    "estimate_complexity",
    "family_accuracy",
    "family_rows_per_task",
    "gaussian_kl",
    "gibbs_clipped_square",
    "gibbs_error",
    "guaranteed_accuracy",
    "halfspace_complexity",
    "halfspaces_shatter",
    "head_margin_bound",
    "kl_upper",
    "known_tasks_upper",
    "learning_impedance",
    "log_capacity",
    "log_capacity_composition",
    "log_capacity_product",
    "log_capacity_shared",
    "log_failure_probability",
    "log_growth",
    "log_halfspace_count",
    "margin_bound",
    "mcdiarmid_log_tail",
    "network_complexity",
    "pac_bayes_upper",
    "packing_number",
    "risk_interval",
    "rows_for_one_task",
    "rows_per_task",
    "sample_complexity",
    "shatters",
    "symmetrisation",
    "tasks_for_distance",
    "tasks_for_transfer",
    "vc_complexity",
    "vc_dimension",
]
