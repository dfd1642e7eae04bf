"""Tape steps for points where many gradients are correct: ties, and norms at zero."""

from collections.abc import Sequence

from opconform.oracle.scalar.bounded import (
    Scalar,
    make_subgradient_interval,
    modulus_pullback,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.tape import SubgradientMode, Tape, get_recording_tape


def _find_signed_leaf(tape: Tape, x: Scalar) -> tuple[Scalar, int] | None:
    """Return the leaf and the sign for which x = sign · leaf, if `x` is a leaf or its magnitude."""
    if (step := tape.steps.get(x)) and step.pullback is modulus_pullback:
        (leaf,) = step.operands
        is_nonzero_real_leaf = leaf in tape.leaves and leaf and not leaf.is_complex
        return (leaf, 1 if leaf.value > 0 else -1) if is_nonzero_real_leaf else None
    return (x, 1) if x in tape.leaves else None


def _average_tangents(tangents: Sequence[Scalar | None]) -> Scalar:
    """Return the tangent of a tie, which may be any weighted mean of the candidates' tangents."""
    terms = [to_scalar(0) if tangent is None else tangent for tangent in tangents]
    mean = sum(terms[1:], terms[0]) / len(terms)
    low, high = (extreme(x.value.real for x in terms) for extreme in (min, max))
    radius = max(abs(x.value - mean.value) for x in terms) if mean.is_complex else (high - low) / 2
    center = mean.value if mean.is_complex else (low + high) / 2
    weight = make_subgradient_interval(-1, 0, 1)
    if not (weight.error and weight.is_finite and mean.is_finite):
        return mean + weight
    error = radius + len(terms) * mean.error
    return Scalar(center, error, mean.may_be_nonfinite, mean.may_overflow)


def record_tie(candidates: Sequence[Scalar], *, sums_to_one: bool = True) -> Scalar:
    """Return the first of several equal numbers. Its cotangent may be split among them in any way.

    With `sums_to_one`, the fractions must add up to 1, which is checked if all are leaves.
    """
    tape = get_recording_tape()
    if not tape or len(candidates) == 1:
        return candidates[0]
    leaves = [leaf for x in candidates if (leaf := _find_signed_leaf(tape, x))]
    is_sum_checked = sums_to_one and len(leaves) == len(candidates)
    if is_sum_checked:
        tape.ties.append(leaves)

    def pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
        mode = SubgradientMode.KINKS_AND_TIES if is_sum_checked else SubgradientMode.KINKS
        return [g * make_subgradient_interval(0, 1 / to_scalar(len(xs)), 1, mode)] * len(xs)

    return record_step(candidates[0], pullback, candidates, _average_tangents)


def record_norm_subgradient(y: Scalar, xs: Sequence[Scalar], max_slope: float = 1) -> Scalar:
    """Return `y`, a norm of `xs`. If it is 0, any slope within ±`max_slope` is a subgradient."""
    if y:
        return y

    def pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
        return [g * make_subgradient_interval(-max_slope, 0, max_slope)] * len(xs)

    return record_step(y, pullback, xs)
