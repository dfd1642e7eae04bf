"""Comparison of the number, types, shapes and dtypes of a kernel's outputs with a program's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opconform.oracle.programs.graph import Output, Program
from opconform.oracle.programs.results import Comparison, Mismatch, OutputComparison


def compare_metadata(
    program: Program, outputs: Sequence[Any], gradients: Sequence[Any], mutated: Sequence[Any]
) -> Comparison:
    """Compare everything but the elements of arrays. `outputs` are flattened."""
    actuals = {"output": outputs, "gradient": gradients, "mutated": mutated}
    for role, values in actuals.items():
        expected_count = sum(output.role == role for output in program.outputs)
        if len(values) != expected_count:
            message = f"expected {expected_count} {role} values, got {len(values)}"
            return Comparison(
                (OutputComparison("output", 0, (), "", Mismatch("structure", message)),)
            )
    return Comparison(
        tuple(
            _compare_output(program, output, actuals[output.role][output.index])
            for output in program.outputs
        )
    )


def _compare_output(program: Program, output: Output, actual: Any) -> OutputComparison:
    dtype = program.library.get_dtype(actual)
    mismatch = None
    if output.value is None:
        result = OutputComparison(output.role, output.index, (), type(output.native).__name__)
        if dtype is not None or actual != output.native:
            description = repr(actual) if dtype is None else f"an array of {dtype}"
            mismatch = Mismatch("structure", f"expected {output.native!r}, got {description}")
        return replace(result, mismatch=mismatch, vacuity="a constant")
    value = program.values[output.value]
    if program.library.get_dtype(output.native) is None:
        if not isinstance(actual, float):
            mismatch = Mismatch("structure", f"expected a float, got {type(actual).__name__}")
    elif dtype is None:
        if not (actual is None and output.role == "gradient"):
            mismatch = Mismatch("structure", f"expected an array, got {type(actual).__name__}")
    elif tuple(actual.shape) != value.shape:
        mismatch = Mismatch("shape", f"expected shape {value.shape}, got {tuple(actual.shape)}")
    elif dtype != value.dtype:
        mismatch = Mismatch("dtype", f"expected dtype {value.dtype}, got {dtype}")
    vacuity = None if value.size else "zeros"
    return OutputComparison(
        output.role, output.index, value.shape, value.dtype, mismatch, vacuity=vacuity
    )
