"""Run a benchmark with some mechanisms of the fit switched off, to see what they earn.

Usage: ablations.py NAME[,NAME...] SCRIPT [ARGUMENT ...]

Compare its output with that of the script alone. A mechanism stays if it lowers a loss by 0.3%, or
if a test names a failure that it prevents. To find such tests, give `pytest` as the script.
"""

import runpy
import sys
from contextlib import ExitStack
from unittest import mock

from polytask.training import members, terms


def first(value, *_, **__):
    return value


def none(*_, **__):
    return []


def without_learner(name):
    return [learner for learner in terms.LEARNERS if learner.__name__ != name]


# By name: what to replace in `polytask.training`, and with what.
SWITCHES = {
    "scale": ("preparing.with_scales", first),
    "ranks": ("tuning.SKEWED", -1.0),
    "network": ("learners.auto.learn_network", none),
    "race": ("tuning.NETWORK_HANDICAP", float("inf")),
    "trees": ("learners.auto.add_trees", none),
    "mixed-models": ("learners.kernel.add_mixed_models", none),
    "noise-prior": ("tuning.NOISE_ROWS", 0.0),
    "free-covariance": ("tuning.FREE_PRIOR_SHARES", (0.0,)),
    "optimism": ("tuning.SCALE_FREEDOM", 0.0),
    "noise-curves": ("calibration.fit_curves", none),
    "skew": ("calibration._with_skew", first),
    "gap-noise": ("pilot.gap_noise", first),
    "crossed-slopes": ("terms.crossed._varying_slopes", none),
    "id-features": ("fit.with_embeddings", lambda fitted, held, _: (fitted, held)),
    "few-groups": ("terms.LEARNERS", without_learner("with_population")),
    "members": ("members.LEARNERS", []),
    "seasonal-naive": ("members.LEARNERS", members.LEARNERS[:1]),
    "regime-search": ("tuning.PROPOSALS", (240,)),
    "lone-regimes": ("tuning.LONE_GAIN", 1),
    "uneven-seasons": ("terms.dynamic.learn.with_spreads", first),
    "learnt-seasons": ("terms.dynamic.regimes.Start.relearnt", first),
}

if __name__ == "__main__":
    names, *sys.argv = sys.argv[1:]
    with ExitStack() as switched:
        for place, stand_in in map(SWITCHES.__getitem__, names.split(",")):
            switched.enter_context(mock.patch(f"polytask.training.{place}", stand_in))
        run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
        run(sys.argv[0], run_name="__main__")
