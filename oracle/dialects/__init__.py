"""The conventions of each family of libraries: names, defaults, promotion and what raises."""

from collections.abc import Mapping

from opconform.oracle.dialects.array_api.rules import ARRAY_API
from opconform.oracle.dialects.conventions import restrict_to_common
from opconform.oracle.dialects.cupy import CUPY
from opconform.oracle.dialects.extra_dtypes import add_extra_dtypes
from opconform.oracle.dialects.float8 import get_float8_dtypes
from opconform.oracle.dialects.jax import JAX
from opconform.oracle.dialects.numpy import NUMPY
from opconform.oracle.dialects.rule import Axis, Destination, Dialect
from opconform.oracle.dialects.scipy import SCIPY
from opconform.oracle.dialects.shared import (
    EXTRA_ALIASES,
    LAST_AXIS_IN_REFERENCE,
    SHARED_RULES,
    make_alias_rule,
)
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dialects.torch.aten import CORE
from opconform.oracle.dialects.torch.rules import TORCH, make_foreach_rule
from opconform.oracle.dtypes import ALL
from opconform.oracle.errors import lookup_name
from opconform.oracle.families.declaration import ELEMENTWISE, SLICEWISE
from opconform.oracle.ops import OPS
from opconform.oracle.registry import Op

REFERENCE = "reference"
"""The dialect with every op under its oracle name, and NumPy's dtype, axis and `out=` rules."""

_LIBRARY_DIALECTS = {dialect.name: dialect for dialect in (ARRAY_API, NUMPY, TORCH, SCIPY)}


def _build_signature(op: Op, dialect: Dialect) -> Signature:
    """Return the signature of `op` in `dialect`, from the most specific rule that exists."""
    if op.foreach:
        element_signature = _build_signature(op.foreach.op, dialect)
        return Signature(
            op,
            dialect,
            make_foreach_rule(op, element_signature.rule),
            dialect.dtypes,
            element_signature,
        )
    rule = dialect.rules.get(op.name)
    if op.alias_of and not rule:
        rule = make_alias_rule(op, _build_signature(OPS[op.alias_of], dialect).rule)
    return Signature(
        op,
        dialect,
        rule or SHARED_RULES.get(op.name) or dialect.get_default_rule(op),
        dialect.dtypes,
        float8_dtypes=get_float8_dtypes(op),
    )


def _build_reference_signature(op: Op) -> Signature:
    """Return the signature of `op` in the reference dialect, derived from a library's rule."""
    element_signature = _build_reference_signature(op.foreach.op) if op.foreach else None
    source = NUMPY if NUMPY.name in op.dialects else _LIBRARY_DIALECTS[op.dialects[0]]
    rule = (
        make_foreach_rule(op, element_signature.rule)
        if element_signature
        else _build_signature(op, source).rule
    )
    if ARRAY_API.name in op.dialects:
        rule = rule.but(without=_build_signature(op, ARRAY_API).rule.without)
    if SCIPY.name in op.dialects:  # a kernel may have dtypes and derivatives that torch lacks
        rule = rule.but(accepts=None, constant_operands=(), differentiable=True)
    if op.family is SLICEWISE or op.name in LAST_AXIS_IN_REFERENCE:
        rule = rule.but(axis=Axis.OMITTED, required=())  # the last axis by default
    if rule.out and op.family is ELEMENTWISE:
        rule = rule.but(out=Destination.CAST)
    return Signature(
        op,
        NUMPY,
        restrict_to_common(op, rule),
        ALL,
        element_signature,
        uses_oracle_names=True,
        float8_dtypes=get_float8_dtypes(op),
    )


_SIGNATURES = {
    name: {
        op.name: add_extra_dtypes(_build_signature(op, dialect))
        for op in OPS.values()
        if name in op.dialects
    }
    for name, dialect in _LIBRARY_DIALECTS.items()
}

DIALECTS: Mapping[str, Mapping[str, Signature]] = {
    **_SIGNATURES,
    JAX.name: _SIGNATURES[ARRAY_API.name]
    | {name: add_extra_dtypes(_build_signature(OPS[name], JAX)) for name in JAX.rules},
    SCIPY.name: {name: _build_signature(OPS[name], SCIPY) for name in SCIPY.rules},
    CUPY.name: {name: _build_signature(OPS[name], CUPY) for name in _SIGNATURES[NUMPY.name]},
    REFERENCE: {op.name: _build_reference_signature(op) for op in OPS.values()},
}
"""Signatures by dialect name and op name."""


def get_dialect_names(op: Op) -> list[str]:
    """Return the names of the library dialects that define `op`."""
    return [name for name, table in DIALECTS.items() if op.name in table and name != REFERENCE]


def get_aliases(op: Op) -> list[str]:
    """Return the names that libraries use for `op`, except those that are op names."""
    functions = {DIALECTS[dialect][op.name].function for dialect in op.dialects}
    library_names = {
        name.rpartition(":")[2] for name in functions if not op.name.startswith("array.")
    }
    names = {name for name in library_names if name and not name.startswith("ops.aten.")} | {
        op.name
    }
    names |= {name.rpartition(".")[2] for name in names} | {*_ATEN_NAMES.get(op.name, ())}
    names |= set(EXTRA_ALIASES.get(op.name, ()))
    return sorted(names - OPS.keys())


_ATEN_NAMES: dict[str, list[str]] = {}
for _name, _op in CORE.items():
    _ATEN_NAMES.setdefault(_op, []).append(_name)

_OPS_BY_NAME = {alias.lower(): op for op in OPS.values() for alias in get_aliases(op)}
# A qualified name selects the ATen op: `aten.repeat` is `tile`, not the standard's `repeat`.
_OPS_BY_NAME |= {
    f"aten{separator}{name}": OPS[op] for name, op in CORE.items() for separator in (".", "::")
}
_OPS_BY_NAME |= {name.lower(): op for name, op in OPS.items()}


def find_op(name: str) -> Op:
    """Return the op with the name or alias `name`."""
    return lookup_name("op", name, _OPS_BY_NAME)


def find_signature(op: str, dialect: str = REFERENCE) -> Signature:
    """Return the signature of `op` in `dialect`. Raise `ValueError` if the dialect lacks the op."""
    signatures, resolved_op = lookup_name("dialect", dialect, DIALECTS), find_op(op)
    if resolved_op.name not in signatures:
        dialect_names = ", ".join(get_dialect_names(resolved_op))
        raise ValueError(
            f"the {dialect} dialect has no op {resolved_op.name!r}; it is in: {dialect_names}"
        )
    return signatures[resolved_op.name]
