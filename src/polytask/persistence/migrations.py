"""Bring an older file's JSON up to today's format, one version at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from polytask.persistence import version_2, version_3

Fields = dict[str, Any]
Step = Callable[[str, Fields, str], tuple[str, Fields]]  # a tag, its fields, the estimator's name

_RENAMED_IN_2 = {
    "Bernoulli": "likelihood bernoulli",
    "Categorical": "likelihood categorical",
    "Gaussian": "likelihood gaussian",
    "HeadRules": "IndependentHeads",
    "NegativeBinomial": "likelihood negative_binomial",
    "Poisson": "likelihood poisson",
    "Shelf": "Segment",
    "StudentT": "likelihood student_t",
}


def _to_version_2(tag: str, fields: Fields, estimator: str) -> tuple[str, Fields]:
    match tag:
        case "Blend":
            fields["heads"] = fields.pop("rules")
        case "HeadStore":
            fields = {"segments": fields["shelves"]}
        case "Target":
            if shares := fields.pop("log_shares"):
                fields["scale"] = {"ClassScale": fields["scale"]["Scale"] | {"log_shares": shares}}
        case "Targets":
            fields["are_classes"] = estimator == "MultiTaskClassifier"
    return _RENAMED_IN_2.get(tag, tag), fields


def _to_version_3(tag: str, fields: Fields, estimator: str) -> tuple[str, Fields]:
    return tag, fields


def _to_version_4(tag: str, fields: Fields, estimator: str) -> tuple[str, Fields]:
    if tag == "Schema" and "timetable" in fields:
        types = fields["timetable"]["Timetable"].pop("id_types")
        fields["id_types"] = list(map(list, zip(fields["task"], types, strict=False)))
    return tag, fields


_STEPS: tuple[Step, ...] = (_to_version_2, _to_version_3, _to_version_4)
FORMAT_VERSION = 4


def builders(version: int, estimator: str) -> dict[str, Callable[..., Any]]:
    """List, by tag, the functions that make today's records from an older file's."""
    if "MultiTask" not in estimator or version == FORMAT_VERSION:
        return {}
    return version_2.BUILDERS if version < 3 else version_3.BUILDERS


def migrate(fitted: Any, version: int, estimator: str) -> Any:
    for step in _STEPS[version - 1 :]:
        fitted = _rewritten(fitted, step, estimator)
    return fitted


def _rewritten(node: Any, step: Step, estimator: str) -> Any:
    """Apply a step of migration to every record, from the leaves up."""
    if isinstance(node, list):
        return [_rewritten(item, step, estimator) for item in node]
    if not isinstance(node, dict):
        return node
    [(tag, content)] = node.items()
    if not isinstance(content, dict):
        return {tag: _rewritten(content, step, estimator)}
    fields = {name: _rewritten(value, step, estimator) for name, value in content.items()}
    return dict([step(tag, fields, estimator)])
