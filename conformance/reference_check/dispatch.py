"""`check`, which compares a kernel with either an op or a reference."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from opconform.conformance.kernel_check.api import check_against_op
from opconform.conformance.kernel_check.options import CheckOptions
from opconform.conformance.reference_check.api import check_against_reference
from opconform.reports.results import Results


def check(
    kernel: Callable[..., Any],
    op: str | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    **options: Any,
) -> Results:
    """Raise `KernelError`, with a shrunk case for each cause, unless `kernel` is correct.

    With `reference` and `example_inputs`, the kernel must compute what that function or module
    does. With `op`, it must compute that op of the registry. `options` are the fields of
    `CheckOptions`, and the keywords of `check_against_reference` or `check_against_op`.
    """
    __tracebackhide__ = True
    if (op is None) == (reference is None):
        actual = "neither" if op is None else "both"
        raise TypeError(f"check takes either op or reference, got {actual}")
    function: Callable[..., Results] = check_against_reference if op is None else check_against_op
    form, specification = ("reference", reference) if op is None else ("op", op)
    shared_names = {field.name for field in fields(CheckOptions)} & options.keys()
    shared = CheckOptions(**{name: options.pop(name) for name in shared_names})
    try:
        inspect.signature(function).bind(kernel, specification, shared, **options)
    except TypeError as error:
        raise TypeError(f"check(kernel, {form}=...): {error}") from None
    return function(kernel, specification, shared, **options)
