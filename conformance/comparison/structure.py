"""Violations in the structure of a result: its number of outputs, their shapes and dtypes."""

from math import prod

from opconform.conformance.comparison.violation import ScriptWriter, Violation
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Shape
from opconform.reports.results import FindingKind


class ShapeViolation(Violation):
    kind = FindingKind.SHAPE

    def __init__(self, name: str, output_index: int, expected: Shape, actual: Shape) -> None:
        super().__init__(f"{name}: expected shape {expected}, got {actual}", output_index)
        self._expected, self._actual = expected, actual

    def get_symptom(self) -> str:
        ndim = _describe_difference(len(self._actual), len(self._expected))
        size = _describe_difference(prod(self._actual), prod(self._expected))
        return f"{ndim} ndim, {size} size"

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        assertion = f"assert tuple(actual.shape) == {self._expected}, actual.shape"
        return [*script.write_output(self), assertion]


def _describe_difference(actual: int, expected: int) -> str:
    if actual == expected:
        return "same"
    return "smaller" if actual < expected else "larger"


class OutputCountViolation(Violation):
    kind = FindingKind.SHAPE

    def __init__(self, expected_count: int, actual_count: int) -> None:
        super().__init__(f"expected {expected_count} outputs, got {actual_count}")
        self._expected_count = expected_count

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        count = "sum(len(output) if isinstance(output, tuple | list) else 1 for output in actual)"
        return [
            *script.write_call(),
            "actual = actual if isinstance(actual, tuple | list) else [actual]",
            f"assert {count} == {self._expected_count}, actual",
        ]


class TupleFieldsViolation(Violation):
    """The result is not the tuple, or named tuple, that the standard specifies."""

    kind = FindingKind.SHAPE

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        fields = script.prepared.request.fields or ()
        conditions = ["isinstance(actual, tuple)"]
        conditions += [f"actual.{name} is actual[{index}]" for index, name in enumerate(fields)]
        return [*script.write_call(), f"assert {' and '.join(conditions)}, type(actual)"]


class DTypeViolation(Violation):
    kind = FindingKind.DTYPE

    def __init__(self, name: str, output_index: int, expected: DType, actual: DType | str) -> None:
        """`actual` is a description if the output is not an array of a known dtype."""
        super().__init__(f"{name}: expected {expected}, got {actual}", output_index)
        self._expected, self._actual = expected, actual

    def get_symptom(self) -> str:
        return f"expected {self._expected}, got {self._actual}"

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        assertion = f"assert actual.dtype == {script.format_dtype(self._expected)}, actual.dtype"
        return [*script.write_output(self), assertion]
