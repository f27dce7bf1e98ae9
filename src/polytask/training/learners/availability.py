"""Whether LightGBM loads. On a Mac it needs OpenMP, which pip does not bring."""

from __future__ import annotations

from importlib import import_module

from polytask.errors import PolytaskError, warn

_WAY_OUT = (
    "Run `brew install libomp` on a Mac, or `apt install libgomp1` on Debian; if LightGBM itself "
    "is missing, `pip install lightgbm`."
)


def _failure() -> str | None:
    try:
        import_module("lightgbm")
    except (ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return f"LightGBM cannot be loaded ({cause})"
    return None


def can_grow_trees() -> bool:
    """Test whether LightGBM loads, and warn if it does not."""
    if failure := _failure():
        warn(f"{failure}, so boosted trees are left out. {_WAY_OUT}")
    return failure is None


def need_trees() -> None:
    if failure := _failure():
        raise PolytaskError(f"{failure}, and the trunk 'trees' needs it. {_WAY_OUT}")
