"""CuPy 14: NumPy's rules, except where CuPy's signatures, docstrings or its page "Differences
between CuPy and NumPy" depart from them."""

from dataclasses import replace

from opconform.oracle.dialects.numpy import NUMPY
from opconform.oracle.dialects.rule import Rule
from opconform.oracle.dialects.shared import SHARED_RULES
from opconform.oracle.dtypes import ALL, bfloat16
from opconform.oracle.families.declaration import FFT
from opconform.oracle.ops import OPS
from opconform.oracle.promotion import promote_cupy


def _get_numpy_rule(op: str) -> Rule:
    return NUMPY.rules.get(op) or SHARED_RULES.get(op) or NUMPY.get_default_rule(OPS[op])


def _change_rule(op: str, **changes: object) -> dict[str, Rule]:
    """Return NumPy's rule for `op` with `changes`, merging the mappings and `without`."""
    rule = _get_numpy_rule(op)
    for name, change in changes.items():
        current = getattr(rule, name)
        if isinstance(change, dict):
            changes[name] = {**current, **change}
        elif name == "without" and isinstance(change, tuple):
            changes[name] = (*current, *change)
    return {op: rule.but(**changes)}


_FFT_OPS = [op.name for op in OPS.values() if op.family is FFT]

# Integer division and powers follow C, and so the other conventions of NumPy are left unspecified.
_NUMPY_CONVENTION_NAMES = """
any_index_rank checks_bounds checks_factorization converts_one_element implicit_ellipsis
iterates_first_axis reads_lower_triangle reverses_axes scalar_margins unit_contraction
zeroth_difference
"""
_CONVENTIONS = {
    **{name: NUMPY.conventions[name] for name in _NUMPY_CONVENTION_NAMES.split()},
    "out_of_range": "wraps",  # "Differences between CuPy and NumPy": out-of-bounds indices
}

CUPY = replace(
    NUMPY,
    name="cupy",
    dtypes=ALL,  # "Upgrade Guide", v14: bfloat16 through ml_dtypes
    promote=promote_cupy,
    unspecified_out_casts=(bfloat16,),  # they too depend on the version of ml_dtypes
    conventions=_CONVENTIONS,
    rules={
        **NUMPY.rules,
        **_change_rule("var", keywords={"correction": "ddof"}),
        **_change_rule("std", keywords={"correction": "ddof"}),
        # Both limits are required, and None stands for an absent one.
        **_change_rule("clip", keywords={"min": "a_min", "max": "a_max"}, passes_defaults=True),
        **_change_rule("count_nonzero", without=("keepdims",)),
        **_change_rule("linalg.cholesky", without=("upper",)),
        # "sort": the algorithm is always stable.
        **_change_rule("sort", without=("stable",), defaults={"stable": True}),
        **_change_rule("argsort", without=("stable",), defaults={"stable": True}),
        **{op: _get_numpy_rule(op).but(out=None) for op in _FFT_OPS},
    },
)
