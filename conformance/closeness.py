"""`assert_close`: compares the caller's own result with a reference, with a derived tolerance."""

from collections.abc import Callable, Sequence
from typing import Any

from opconform.backends.adapters.reference import compute_expectation
from opconform.oracle.programs.results import Comparison


def assert_close(
    actual: Any,
    *,
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    gradients: Sequence[Any] = (),
    differentiable: Sequence[Any] = (),
    cotangents: Sequence[Any] = (),
    seed: int = 0,
) -> Comparison:
    """Raise AssertionError unless rounding explains how `actual` differs from `reference(*inputs)`.

    `inputs` are torch, JAX or NumPy arrays and Python values. They and `actual` may be nested.
    To check a backward pass too, give the `gradients` of the `differentiable` inputs or
    parameters, and the `cotangents` that produced them: an array or None for each output.

    The returned comparison says how tight the check was.
    """
    __tracebackhide__ = True
    if not isinstance(inputs, tuple | list):
        raise TypeError(
            f"inputs must be a tuple of the reference's arguments, got {type(inputs).__name__}"
        )
    if len(gradients) != len(differentiable):
        raise ValueError(
            f"gradients has {len(gradients)} entries, but differentiable has {len(differentiable)}"
        )
    expectation = compute_expectation(
        reference, inputs, differentiable=differentiable, cotangents=cotangents, seed=seed
    )
    comparison = expectation.compare(actual, gradients)
    if not comparison.passed:
        raise AssertionError(comparison.format_message())
    return comparison
