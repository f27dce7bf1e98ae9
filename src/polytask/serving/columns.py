"""A prediction as named columns, as the command and the server give it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from polytask.encoding.targets import Targets
from polytask.errors import PolytaskError
from polytask.model.predictive import Predictive
from polytask.tables import limits


class Wanted(NamedTuple):
    level: float
    quantiles: Sequence[float] = ()
    cdf: Sequence[float] = ()

    def columns(
        self, quantiles: Callable[[Any], Any], cdf: Callable[[float], Any]
    ) -> dict[str, Any]:
        names = ["lower", "upper", *(f"quantile_{level:.12g}" for level in self.quantiles)]
        found = quantiles([(1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles])
        return dict(zip(names, found, strict=True)) | {
            f"cdf_{value:.12g}": cdf(value) for value in self.cdf
        }


def prediction_columns(targets: Targets, predictive: Predictive, asked: Wanted) -> dict[str, Any]:
    each: list[dict[str, Any]] = []
    limits.check_answers(len(predictive.query.rows), len(asked.quantiles) + len(asked.cdf))
    if targets.are_classes:
        if asked.quantiles or asked.cdf:
            raise PolytaskError(
                "Quantiles and chances (--quantiles and --cdf) need a target that is a number."
            )
        for chances in predictive.chances():
            names = (f"probability_{label}" for label in targets.classes)
            likeliest = targets.classes[chances.argmax(0)].tolist()
            each.append({"prediction": likeliest, **dict(zip(names, chances, strict=True))})
    else:
        for one in predictive.marginals:
            each.append({"prediction": one.mean()} | asked.columns(one.quantiles, one.at_most))
    return {
        f"{target}_{name}" if targets.wide else name: values
        for target, part, count in zip(targets.names, each, predictive.task_rows, strict=True)
        for name, values in (part | {"task_rows": count.astype(int)}).items()
    }
