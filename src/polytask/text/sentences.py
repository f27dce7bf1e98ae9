"""Texts as a pretrained encoder's vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from polytask.errors import PolytaskError
from polytask.text.design import Design
from polytask.text.vectors import Vectors

if TYPE_CHECKING:
    from polytask.text.pretrained import Pretrained


@dataclass(frozen=True)
class Sentences:
    """An encoder's name and hash. The encoder itself is opened when it is first needed."""

    name: str
    weights: str  # the file, within its folder
    digest: str  # of that file and of the settings
    vectors: Vectors

    @classmethod
    def fit(cls, name: str, texts: Sequence[str]) -> tuple[Sentences, Design]:
        from polytask.text.pretrained import open_encoder  # slow to import

        encoder = open_encoder(name)
        vectors, design = Vectors.fit(encoder(texts))
        return cls(name, encoder.weights, encoder.digest, vectors), design

    def __call__(self, texts: Sequence[str]) -> Design:
        return self.vectors(self._encoder(texts))

    @cached_property
    def _encoder(self) -> Pretrained:
        from polytask.text.pretrained import open_encoder

        if (encoder := open_encoder(self.name, self.weights)).digest != self.digest:
            raise PolytaskError(
                f"The text model {self.name!r} is not the one that this model was fitted with: its "
                "weights or its settings differ. Restore that one, or fit again."
            )
        return encoder

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the open encoder."""
        return Sentences, (self.name, self.weights, self.digest, self.vectors)
