"""Model files: safetensors, with the model's structure as JSON in the metadata.

Loading builds only the records listed here, from numbers and text, so it runs no code from the
file. Their tags and fields are the format: to change one, raise FORMAT_VERSION, migrate older
files in `load`, and add a file of the new version to the tests.
"""

from __future__ import annotations

import copy
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from polytask.encoding import schema, targets
from polytask.errors import ModelFileError
from polytask.estimators.classifier import MultiTaskClassifier
from polytask.estimators.regressor import MultiTaskRegressor
from polytask.fewshot import embedders, embedding, features
from polytask.fewshot.classifier import FewShotClassifier
from polytask.joint import fitted as joint_fit
from polytask.joint import stacks
from polytask.joint.network import JointNetwork, head_roles
from polytask.model import blend, calibration, intervals
from polytask.model.heads import store
from polytask.model.likelihoods import base as likelihoods
from polytask.model.likelihoods import discrete
from polytask.model.nested import fields_of
from polytask.model.trunks import basis, kernel, neural
from polytask.serving import fitted
from polytask.tables import columns, encoder, limits
from polytask.tables.writing import write_whole

FORMAT_VERSION = 1

_ESTIMATORS = {
    cls.__name__: cls
    for cls in (FewShotClassifier, JointNetwork, MultiTaskClassifier, MultiTaskRegressor)
}
_NETWORKS = {cls.__name__: cls for cls in (embedders.ImageEmbedder, embedders.TableEmbedder)}
_RECORDS = {
    "Ramps": basis.Ramps,
    "Design": kernel.Design,
    "Expansion": kernel.Expansion,
    "KernelTrunk": kernel.KernelTrunk,
    "Layer": neural.Layer,
    "ModuleTrunk": neural.ModuleTrunk,
    "NeuralTrunk": neural.NeuralTrunk,
    "Blend": blend.Blend,
    "Family": blend.Family,
    "HeadRules": blend.HeadRules,
    "Gaussian": likelihoods.Gaussian,
    "Mixed": likelihoods.Mixed,
    "StudentT": likelihoods.StudentT,
    "Bernoulli": discrete.Bernoulli,
    "Categorical": discrete.Categorical,
    "NegativeBinomial": discrete.NegativeBinomial,
    "Poisson": discrete.Poisson,
    "CategoryColumn": columns.CategoryColumn,
    "DateColumn": columns.DateColumn,
    "NumberColumn": columns.NumberColumn,
    "Scale": columns.Scale,
    "Encoder": encoder.Encoder,
    "Clock": schema.Clock,
    "Schema": schema.Schema,
    "Target": targets.Target,
    "Targets": targets.Targets,
    "Calibration": calibration.Calibration,
    "Fitted": fitted.Fitted,
    "Spread": intervals.Spread,
    "HeadStore": store.HeadStore,
    "Shelf": store.Segment,
    "Centroids": embedding.Centroids,
    "Embedding": embedding.Embedding,
    "ImageFeatures": features.ImageFeatures,
    "TableFeatures": features.TableFeatures,
    "Heads": joint_fit.Heads,
    "JointFit": joint_fit.JointFit,
    "SigmoidStack": stacks.SigmoidStack,
}
_TAGS = {cls: tag for tag, cls in _RECORDS.items()}
_LONG_LIST = 100  # of texts, beyond which they go in a tensor and not in the header


def save(model: Any, path: str | os.PathLike[str]) -> None:
    params = model.get_params(deep=False)
    for of_one_run in ("checkpoint", "distributed"):
        params.pop(of_one_run, None)
    if "device" in params:
        params["device"] = str(params["device"])
    for part in params.keys() & {"trunk", "head"}:
        if any(isinstance(own, nn.Module) for own in head_roles(params[part]).values()):
            params[part] = None
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    tensors: dict[str, Tensor] = {}
    content = {
        "estimator": next(name for name, cls in _ESTIMATORS.items() if isinstance(model, cls)),
        "params": _encode(params, tensors),
        "fitted": _encode(model._fitted, tensors),
    }
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(content, tensors), **content}
    write_whole(path, safetensors.torch.save(tensors, {"polytask": json.dumps(header)}))


def load(path: str | os.PathLike[str], trunk: nn.Module | None = None, *, head: Any = None) -> Any:
    """Open a saved model. If it was given modules as `trunk` or `head`, pass the like again."""
    try:
        content, tensors = _read(Path(path).expanduser())
        params = _decode(content["params"], tensors, {})
        for part, given in (("trunk", trunk), ("head", head)):
            is_own = params.get(part, ...) is None
            if is_own and given is None:
                raise ModelFileError(
                    f"{path} holds the weights of a user's own {part}. Open it in Python, with "
                    f"polytask.load(path, {part}=module)."
                )
            if given is not None and not is_own:
                raise ModelFileError(f"{path} has a built-in {part}, so leave out {part}=.")
            params |= {part: given} if is_own else {}
        model = _ESTIMATORS[content["estimator"]](**params)
        model._fitted = _decode(content["fitted"], tensors, {"trunk": trunk} | head_roles(head))
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError):
        raise ModelFileError(
            f"{path} is not a polytask model, or it is damaged or cut short. Copy or save it again."
        ) from None
    return model


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with path.open("rb") as file:
        size, opening = int.from_bytes(file.read(8), "little"), file.read(1)
    if opening == b"{" and size > limits.MODEL_HEADER_BYTES:
        raise ModelFileError(
            f"{path} has a header of {size:,} bytes, but the limit is "
            f"{limits.MODEL_HEADER_BYTES:,}. It is probably not a polytask model."
        )
    with safetensors.safe_open(path, "pt") as file:
        content = dict(json.loads(file.metadata()["polytask"]))
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {version}, but this polytask reads up to version "
                f"{FORMAT_VERSION}. Upgrade polytask."
            )
        # Copies, so that the model outlives any change to the file.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if content.pop("checksum") != _checksum(content, tensors):
        raise ValueError("wrong checksum")
    return content, tensors


def _checksum(content: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps(content).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def _encode(node: Any, tensors: dict[str, Tensor]) -> Any:
    """Every JSON object in the result has one key, which says what it holds."""
    if isinstance(node, Tensor):
        tensors[name := str(len(tensors))] = node.clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(node, nn.ModuleList):
        return {"modules": [_encode(module, tensors) for module in node]}
    if isinstance(node, embedders.Embedder):
        parts = (type(node).__name__, node.arguments, node.state_dict())
        return {"network": _encode(parts, tensors)}
    if isinstance(node, nn.Module):
        return {"trunk": _encode(node.state_dict(), tensors)}
    if isinstance(node, stacks.ModuleStack):
        return {"stack": _encode((node.role, node.module.state_dict(), len(node.own)), tensors)}
    if isinstance(node, Mapping):
        return {"mapping": [[_encode(part, tensors) for part in item] for item in node.items()]}
    if isinstance(node, tuple) and len(node) > _LONG_LIST and all(type(x) is str for x in node):
        text = torch.frombuffer(bytearray(json.dumps(node).encode()), dtype=torch.uint8)
        return {"texts": _encode(text, tensors)}
    if isinstance(node, tuple):
        return [_encode(item, tensors) for item in node]
    if isinstance(node, list | np.ndarray):
        return {"list": _encode(tuple(node), tensors)}
    if type(node) in _TAGS:
        fields = {name: _encode(value, tensors) for name, value in fields_of(node).items()}
        return {_TAGS[type(node)]: fields}
    return node.item() if isinstance(node, np.generic) else node


def _decode(node: Any, tensors: dict[str, Tensor], modules: dict[str, Any]) -> Any:
    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(decode, node))
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        match kind:
            case "tensor":
                return tensors[content]
            case "modules":
                return nn.ModuleList(decode(content)).eval()
            case "network":
                return _rebuilt(*decode(content))
            case "trunk":
                return _filled(modules, "trunk", decode(content)).requires_grad_(False)
            case "stack":
                return _stack(modules, *decode(content))
            case "mapping":
                return dict(decode(content))
            case "texts":
                return tuple(json.loads(decode(content).numpy().tobytes()))
            case "list":
                return list(decode(content))
        return _RECORDS[kind](**{name: decode(value) for name, value in dict(content).items()})

    return decode(node)


def _rebuilt(name: str, arguments: tuple[int, ...], state: dict[str, Tensor]) -> nn.Module:
    with torch.device("meta"):  # which allocates nothing and draws no random numbers
        network: nn.Module = _NETWORKS[name](*arguments)
    network.load_state_dict(state, assign=True)
    return network.requires_grad_(False)


def _filled(modules: dict[str, Any], role: str, state: dict[str, Tensor]) -> nn.Module:
    if not isinstance(given := modules.get(role), nn.Module):
        raise ModelFileError(f"The {role} must be a torch.nn.Module, not {given!r}.")
    module = copy.deepcopy(given).cpu()
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise ModelFileError(f"The module does not match the saved {role}. {error}") from None
    return module


def _stack(
    modules: dict[str, Any], role: str, state: dict[str, Tensor], n_weights: int
) -> stacks.ModuleStack:
    stack = stacks.ModuleStack(_filled(modules, role, state).float().eval(), role)
    if len(stack.own) != n_weights:
        raise ModelFileError(f"The {role} must have the same parameters frozen as it had at fit.")
    return stack
