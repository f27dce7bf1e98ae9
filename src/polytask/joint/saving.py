"""What a joint network's file holds beyond the common records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from polytask.errors import ModelFileError
from polytask.joint.fitted import Heads, JointFit
from polytask.joint.stacks import ModuleStack, SigmoidStack
from polytask.persistence.codec import TensorCodec
from polytask.persistence.records import ENCODING
from polytask.tables.ids import id_of

RECORDS = ENCODING | {"Heads": Heads, "JointFit": JointFit, "SigmoidStack": SigmoidStack}


def head_roles(head: Any) -> dict[str, Any]:
    """Each architecture in a `head` argument, under the name that a model file gives it."""
    if not isinstance(head, Mapping):
        return {"head": head}
    return {"head" if task is None else f"head {id_of(task)}": each for task, each in head.items()}


class JointCodec(TensorCodec):
    def __init__(self, trunk: Any = None, head: Any = None) -> None:
        super().__init__(RECORDS, {"trunk": trunk} | head_roles(head))

    def encode_torch(self, node: Any) -> Any:
        if not isinstance(node, ModuleStack):
            return super().encode_torch(node)
        return {"stack": self.encode((node.role, node.module.state_dict(), len(node.own)))}

    def decode_tagged(self, tag: str, content: Any) -> Any:
        if tag != "stack":
            return super().decode_tagged(tag, content)
        role, weights, n_free = self.decode(content)
        stack = ModuleStack(self.filled(role, weights).float().eval(), role)
        if len(stack.own) != n_free:
            raise ModelFileError(
                f"The {role} must have the same parameters frozen as it had at fit."
            )
        return stack
