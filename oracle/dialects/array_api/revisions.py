"""How earlier versions of the standard differ from the latest. See each function's "Changed in"."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import COMPLEX, REAL_FLOATING
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments, iter_leaves
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.tensors.array import Array


def require_nonnegative(name: str) -> Callable[[Arguments], None]:
    """Return a check that leaves negative values of the parameter `name` unspecified."""

    def check(args: Arguments) -> None:
        value = args[name]
        minimum = min(value.flat if isinstance(value, Array) else iter_leaves([value]), default=0)
        if minimum < 0:
            raise Unspecified(f"{name} must be nonnegative, got {minimum}")

    return check


def _check_device_keyword(args: Arguments) -> None:
    if args["via"] in ("astype", "from_dlpack"):
        raise Unspecified(f"via={args['via']!r} has no device parameter before version 2023.12")


def _check_no_python_scalars(args: Arguments) -> None:
    if any(isinstance(item, int | float | complex) for item in args["items"]):
        type_names = [type(item).__name__ for item in args["items"]]
        raise Unspecified(f"items must be arrays or dtypes before 2024.12, got {type_names}")


_CHANGES_BEFORE_VERSION: dict[str, dict[str, dict[str, Any]]] = {
    "2025.12": {
        "expand_dims": {"axis": Axis.INTEGER},
        "permute_dims": {"check": require_nonnegative("axes")},
        "take": {"defaults": {"requires_axis": False}},
        "searchsorted": {"scalars": ()},
        "meshgrid": {"fields": False},
        "broadcast_arrays": {"fields": False},
        "array.__setitem__": {"mixes_dtypes": False},
        "array.setitem_mask": {"mixes_dtypes": False},
    },
    "2024.12": {
        "conj": {"accepts": COMPLEX},
        "real": {"accepts": COMPLEX},
        "mean": {"accepts": REAL_FLOATING},
        "take": {"check": require_nonnegative("indices")},
        "result_type": {"check": _check_no_python_scalars},
        "fft.fftfreq": {"without": ("dtype",)},
        "fft.rfftfreq": {"without": ("dtype",)},
    },
    "2023.12": {
        "sum": {"widens_floats": True},
        "prod": {"widens_floats": True},
        "linalg.trace": {"widens_floats": True},
        "tensordot": {"check": require_nonnegative("axes")},
        "linalg.tensordot": {"check": require_nonnegative("axes")},
        # Until then the axis could be any of the broadcast shape.
        **{
            name: {"defaults": {"nonnegative_axis": True}}
            for name in ("vecdot", "linalg.vecdot", "linalg.cross")
        },
        "from_dlpack": {"without": ("copy",)},
        "array.device": {"check": _check_device_keyword},
    },
}
"""By version and op name, the `Rule` fields that applied before that version."""


@cache
def apply_revision(signature: Signature, version: str) -> Signature:
    """Return `signature`, of the Array API dialect, as `version` of the standard defines it."""
    op, rule = signature.op, signature.rule
    for changed_in, changes in _CHANGES_BEFORE_VERSION.items():
        if version < changed_in:
            rule = rule.but(**changes.get(op.name, {}))
    if version < "2024.12" and op.family is ELEMENTWISE and not op.alias_of and op.name != "clip":
        rule = rule.but(scalars=())
    return replace(signature, rule=rule, version=version)
