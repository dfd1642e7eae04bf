"""The error rules of the primitive ops that all tracers share.

The ULP budgets are those of the scalar oracle, except that a multiplication has 1 ULP: it may be
reordered, and its constant factor is rounded too.
"""

from collections.abc import Sequence
from functools import cache
from math import prod, sqrt

from opconform.oracle.programs.graph import Kind, Rule

VIEW, EXACT, CAST = Rule(Kind.VIEW), Rule(Kind.EXACT), Rule(Kind.CAST)
DECISION = Rule(Kind.DECISION)
INDEX_SELECTION = Rule(Kind.DECISION, selects_index=True)
UNSTABLE_SELECTION = Rule(Kind.DECISION, selects_index=True, unstable=True)
ADDITION = Rule(Kind.ADDITION, ulps=1)
ROUNDING = Rule(Kind.POINTWISE, ulps=0.5)
STORED_SUM = Rule(Kind.SUM, accumulates_in_storage=True)
STORED_SCAN = Rule(Kind.SUM, accumulates_in_storage=True, is_scan=True)


def _assign_rule(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


FUNCTIONS: dict[str, Rule] = {
    **_assign_rule("exp exp2", Rule(Kind.EXPONENTIAL, ulps=3, operand_ulps=1)),
    **_assign_rule("expm1 sigmoid sinh cosh", Rule(Kind.POINTWISE, ulps=4, operand_ulps=1)),
    **_assign_rule("log log2 log10", Rule(Kind.POINTWISE, ulps=3, nonnegative=True)),
    **_assign_rule("log1p cbrt", Rule(Kind.POINTWISE, ulps=2)),
    **_assign_rule("sin cos asin acos asinh acosh hypot", Rule(Kind.POINTWISE, ulps=4)),
    **_assign_rule("tan atan atanh", Rule(Kind.POINTWISE, ulps=5)),
    **_assign_rule("atan2 angle", Rule(Kind.POINTWISE, ulps=6)),
    # Kernel languages without tanh compute it as 2 * sigmoid(2 * x) - 1.
    "tanh": Rule(Kind.POINTWISE, ulps=5, absolute_ulps=2, keeps_small_values=True),
    # Vectorized code, such as torch.compile's, uses Abramowitz and Stegun's formula 7.1.26.
    "erf": Rule(Kind.POINTWISE, ulps=16, absolute_ulps=4),
    **_assign_rule("erfc erfinv", Rule(Kind.POINTWISE, ulps=16, operand_ulps=1)),
    "pow": Rule(Kind.POINTWISE, ulps=16),
    **_assign_rule(
        "lgamma digamma polygamma i0 i0e i1 i1e sinc",
        Rule(Kind.POINTWISE, ulps=16, absolute_ulps=4, operand_ulps=1),
    ),
    **_assign_rule("logaddexp logaddexp2", Rule(Kind.POINTWISE, 4, 2, operand_ulps=1)),
}
"""The elementary functions, by their names in C."""


@cache
def get_product_rule(*exponents: float) -> Rule:
    """Return the rule of a product in which operand i has the exponent `exponents[i]`."""
    if all(exponent == 1 for exponent in exponents):
        return Rule(Kind.PRODUCT, ulps=1, exponents=exponents)
    fractional = any(exponent % 1 for exponent in exponents)
    if any(2 * exponent % 1 or abs(exponent) > 8 for exponent in exponents):
        # exp2(exponent * log2(x)), with a rounded exponent.
        return Rule(Kind.PRODUCT, 16, operand_ulps=2, nonnegative=fractional, exponents=exponents)
    ulps = 1 if exponents == (2,) else 3
    return Rule(Kind.PRODUCT, ulps, nonnegative=fractional, exponents=exponents)


def get_sum_rule(term_count: int, weight: float = 1.0) -> Rule:
    """Return the rule of a sum of `term_count` terms, each multiplied by `weight`."""
    return Rule(Kind.SUM, term_count=term_count, weight=weight)


def get_reduction_rule(shape: Sequence[int], axes: Sequence[int]) -> Rule:
    """Return the rule of the sum along `axes` of an array of `shape`."""
    axes = sorted(axis % len(shape) for axis in axes) if shape else ()
    return Rule(Kind.SUM, term_count=prod(shape[axis] for axis in axes), axes=tuple(axes))


def get_contraction_rule(term_count: int, *, tf32: bool = False) -> Rule:
    return Rule(Kind.CONTRACTION, term_count=term_count, tf32=tf32)


def get_chain_rule(step_count: int, *, logarithmic: bool = False) -> Rule:
    """Return the rule of `prod` and `cumprod` or, if `logarithmic`, of `logcumsumexp`."""
    ulps = sqrt(step_count) + step_count / 32
    return Rule(Kind.POINTWISE, ulps, 4 * ulps if logarithmic else 0, operand_ulps=logarithmic)


def get_transform_rule(point_count: int) -> Rule:
    """Return the rule of a Fourier transform, whose error is relative to the input's norm."""
    return Rule(Kind.TRANSFORM, ulps=2 * sqrt(max(point_count, 2).bit_length()))
