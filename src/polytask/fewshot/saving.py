"""What a few-shot classifier's file holds beyond the common records."""

from __future__ import annotations

from typing import Any

import torch

from polytask.fewshot.embedders import ImageEmbedder, TableEmbedder
from polytask.fewshot.embedding import Centroids, Embedding
from polytask.fewshot.features import ImageFeatures, TableFeatures
from polytask.persistence.codec import TensorCodec
from polytask.persistence.records import ENCODING

RECORDS = ENCODING | {
    "Centroids": Centroids,
    "Embedding": Embedding,
    "ImageFeatures": ImageFeatures,
    "TableFeatures": TableFeatures,
}
NETWORKS: dict[str, Any] = {"ImageEmbedder": ImageEmbedder, "TableEmbedder": TableEmbedder}


class FewShotCodec(TensorCodec):
    def __init__(self, trunk: Any = None) -> None:
        super().__init__(RECORDS, {"trunk": trunk})

    def encode_torch(self, node: Any) -> Any:
        for tag, network in NETWORKS.items():
            if type(node) is network:
                return {"network": self.encode((tag, node.arguments, node.state_dict()))}
        return super().encode_torch(node)

    def decode_tagged(self, tag: str, content: Any) -> Any:
        if tag != "network":
            return super().decode_tagged(tag, content)
        name, arguments, weights = self.decode(content)
        with torch.device("meta"):  # which allocates nothing and draws no random numbers
            network = NETWORKS[name](*arguments)
        network.load_state_dict(weights, assign=True)
        return network.requires_grad_(False)
