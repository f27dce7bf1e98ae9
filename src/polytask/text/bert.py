"""BERT's forward pass (Devlin et al., 2019), for an encoder that comes without an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index


class Bert(NamedTuple):
    config: Mapping[str, Any]
    weights: Mapping[str, Floats]

    def __call__(
        self, tokens: Annotated[Index, "texts length"]
    ) -> Annotated[Floats, "texts length width"]:
        word, position, kind = (
            self.weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = self._normalised("embeddings", word[tokens] + position[: tokens.shape[1]] + kind[0])
        for layer in range(self.config["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            x = self._added(f"{name}.attention.output", x, self._attention(f"{name}.attention", x))
            inner = self._linear(f"{name}.intermediate.dense", x)
            x = self._added(f"{name}.output", x, inner * special.ndtr(inner))  # GELU
        return x

    def _attention(self, name: str, x: Floats) -> Floats:
        query, key, value = (
            self._linear(f"{name}.self.{part}", x)
            .reshape(*x.shape[:2], self.config["num_attention_heads"], -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        shares = special.softmax(query @ key.mT / key.shape[-1] ** 0.5, -1)
        return (shares @ value).swapaxes(1, 2).reshape(x.shape)

    def _linear(self, name: str, x: Floats) -> Floats:
        found = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"].T
        return found.reshape(*x.shape[:2], -1) + self.weights[f"{name}.bias"]

    def _added(self, name: str, x: Floats, change: Floats) -> Floats:
        return self._normalised(name, x + self._linear(f"{name}.dense", change))

    def _normalised(self, name: str, x: Floats) -> Floats:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt((x**2).mean(-1, keepdims=True) + self.config["layer_norm_eps"])
        gain, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return x * gain + bias
