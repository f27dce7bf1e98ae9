"""Learn from many small, related prediction problems, and take on a new one from a few rows.

The names in `__all__` are the public interface. Every submodule is private unless it is listed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polytask.errors import ModelFileError, PolytaskError, PolytaskWarning, needing_torch

if TYPE_CHECKING:
    from polytask import bounds, environments
    from polytask.assess.backtesting.backtest import backtest
    from polytask.assess.certify import certify
    from polytask.assess.compare import compare
    from polytask.assess.evaluate import evaluate
    from polytask.assess.monitoring.monitor import monitor
    from polytask.assess.networks import network_bound
    from polytask.assess.plan import plan
    from polytask.distances.canonical import CanonicalDistance
    from polytask.distances.quantizer import Quantizer
    from polytask.estimators.classifier import MultiTaskClassifier
    from polytask.estimators.loading import load
    from polytask.estimators.regressor import MultiTaskRegressor
    from polytask.explanation.explain import explain
    from polytask.fewshot.classifier import FewShotClassifier
    from polytask.joint.network import JointNetwork
    from polytask.tables.splits import NewTaskSplit, WithinTaskSplit

__all__ = [
    "CanonicalDistance",
    "FewShotClassifier",
    "JointNetwork",
    "ModelFileError",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "NewTaskSplit",
    "PolytaskError",
    "PolytaskWarning",
    "Quantizer",
    "WithinTaskSplit",
    "backtest",
    "bounds",
    "certify",
    "compare",
    "environments",
    "evaluate",
    "explain",
    "load",
    "monitor",
    "network_bound",
    "plan",
]

# Imported on first use, because torch and scikit-learn take seconds to load.
_HOMES = {
    "CanonicalDistance": "distances.canonical",
    "FewShotClassifier": "fewshot.classifier",
    "JointNetwork": "joint.network",
    "MultiTaskClassifier": "estimators.classifier",
    "MultiTaskRegressor": "estimators.regressor",
    "NewTaskSplit": "tables.splits",
    "Quantizer": "distances.quantizer",
    "WithinTaskSplit": "tables.splits",
    "backtest": "assess.backtesting.backtest",
    "certify": "assess.certify",
    "compare": "assess.compare",
    "evaluate": "assess.evaluate",
    "explain": "explanation.explain",
    "load": "estimators.loading",
    "monitor": "assess.monitoring.monitor",
    "network_bound": "assess.networks",
    "plan": "assess.plan",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'polytask' has no attribute {name!r}")
    with needing_torch(name):
        module = import_module(f"polytask.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
