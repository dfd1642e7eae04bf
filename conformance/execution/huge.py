"""Reductions of more than 2^31 elements, where a 32-bit index or counter overflows.

Each input is built in the backend's process, as a constant with a few other elements set, so that
the expected result has a closed form and the oracle need not evaluate it.
"""

import os
import tempfile
from collections.abc import Collection
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from filelock import FileLock

from opconform.backends.worker.protocol import Operand, Request, Slot
from opconform.conformance.comparison.comparator import ResultComparator
from opconform.conformance.execution.case_checker import CaseChecker, Failure
from opconform.conformance.execution.prepared_case import OperandLayout, PreparedProbe
from opconform.conformance.execution.statistics import CellStatistics
from opconform.conformance.findings.builder import build_finding
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, bool_, int8, int64
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.expectation import compute_expectation, expect_exact_arrays
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.inputs.memory_layouts import CONTIGUOUS
from opconform.strategies.scenarios import Scenario

MEMORY_LIMIT_BYTES = 5_400_000_000
"""The limit on the allocations of the backend's process."""
_TIMEOUT_MULTIPLIER = 24
_OUT_OF_MEMORY_WORDS = ("memory", "alloc", "sigkill")

VECTOR_LENGTH = 2**31 + 5
MATRIX_SHAPE = (2, 2**30 + 3)
"""Neither extent exceeds 2^31, but the offsets at the end of the second row do."""


class Probe(NamedTuple):
    """One call on a huge input, with its expected result."""

    dtype: DType
    shape: Shape
    fill_value: int
    outliers: dict[Shape, int]
    """The other elements, by index. With none, the input is one element with a stride of 0."""
    arguments: dict[str, Any]
    expected_outputs: tuple[Any, ...]
    """One for each output that any dialect returns."""

    def __str__(self) -> str:
        outliers = [f"x{list(index)} = {value}" for index, value in self.outliers.items()]
        arguments = [f"{name}={value}" for name, value in self.arguments.items()]
        elements = ", ".join([f"all {self.fill_value}", *(outliers or ["stride 0"])])
        return "; ".join([f"x = {self.dtype}{list(self.shape)} {elements}", *arguments])


_VECTOR_SHAPE = (VECTOR_LENGTH,)
_LATE_INDEX = VECTOR_LENGTH - 2
_LAST_COLUMN = MATRIX_SHAPE[1] - 1


def _make_vector_probe(sign: int, arguments: dict[str, Any], *expected_outputs: Any) -> Probe:
    """Return a probe of zeros, with `sign` at index 3 and `2 * sign` past index 2^31."""
    outliers: dict[Shape, int] = {(3,): sign, (_LATE_INDEX,): 2 * sign}
    return Probe(int8, _VECTOR_SHAPE, 0, outliers, arguments, expected_outputs)


def _make_matrix_probe(sign: int, arguments: dict[str, Any], *expected_outputs: Any) -> Probe:
    """Return a probe of zeros, with `sign` at [0, 5] and `2 * sign` as the last element."""
    outliers: dict[Shape, int] = {(0, 5): sign, (1, _LAST_COLUMN): 2 * sign}
    return Probe(int8, MATRIX_SHAPE, 0, outliers, arguments, expected_outputs)


PROBES = {
    "sum": [
        _make_vector_probe(1, {"dtype": int8}, 3),
        _make_matrix_probe(1, {"axis": 1, "dtype": int8}, [1, 2]),
        Probe(int64, _VECTOR_SHAPE, 1, {}, {}, (VECTOR_LENGTH,)),
    ],
    "argmax": [
        _make_vector_probe(1, {}, _LATE_INDEX),
        _make_matrix_probe(1, {"axis": 1}, [5, _LAST_COLUMN]),
    ],
    "argmin": [
        _make_vector_probe(-1, {}, _LATE_INDEX),
        _make_matrix_probe(-1, {"axis": 1}, [5, _LAST_COLUMN]),
    ],
    "max": [_make_vector_probe(1, {"axis": 0}, 2, _LATE_INDEX)],
    "any": [Probe(bool_, _VECTOR_SHAPE, 0, {(_LATE_INDEX,): 1}, {}, (True,))],
    "count_nonzero": [Probe(bool_, _VECTOR_SHAPE, 1, {(3,): 0}, {}, (VECTOR_LENGTH - 1,))],
}


class _InsufficientMemoryError(Exception):
    """A probe could not run within the available memory."""


def run_probes(checker: CaseChecker, dtypes: Collection[DType]) -> CellStatistics:
    """Run those probes of `checker`'s op whose dtype is among `dtypes`."""
    statistics, findings_by_id = CellStatistics(), {}
    for probe in PROBES[checker.signature.op.name]:
        if probe.dtype not in dtypes:
            continue
        try:
            failures = _run_probe(checker, prepare_probe(checker, probe))
        except _InsufficientMemoryError as error:
            statistics.skip_reasons.append(str(error))
            continue
        statistics.check_counts[probe.dtype.name] += 1
        for failure in failures:
            finding = build_finding(checker, failure, Scenario.HUGE, probe.dtype.name)
            findings_by_id[finding.id] = finding, failure.known_failure
    for finding, known_failure in findings_by_id.values():
        statistics.add_finding(finding, known_failure)
    return statistics


def prepare_probe(checker: CaseChecker, probe: Probe) -> PreparedProbe:
    """Build the request, whose view steps expand one stored element into the input."""
    signature = checker.signature
    storage = Array.from_numpy(np.array([probe.fill_value], probe.dtype.numpy))
    steps: list[tuple[str, Any]] = [("broadcast_to", (prod(probe.shape),))]
    if probe.outliers:
        steps += [("copy", None), ("reshape", probe.shape)]
        steps += [
            ("setitem", (index, probe.dtype.numpy.type(value).item()))
            for index, value in probe.outliers.items()
        ]
    args, kwargs = signature.to_library_arguments({"x": Slot(0), **probe.arguments})
    operands = [Operand(storage, steps)]
    request = Request(signature.function, args, kwargs, operands, memory=MEMORY_LIMIT_BYTES)
    expected_arrays = [
        Array.from_numpy(np.array(value, dtype.numpy))
        for value, dtype in zip(
            probe.expected_outputs, _infer_output_dtypes(checker, probe), strict=False
        )
    ]
    return PreparedProbe(
        signature.op.name,
        expect_exact_arrays(*expected_arrays),
        request,
        [
            OperandLayout("x", storage.shape, CONTIGUOUS)
        ],  # the only memory that is checked for writes
        description=str(probe),
        variables=_get_condition_variables(signature, probe),
    )


def _infer_output_dtypes(checker: CaseChecker, probe: Probe) -> list[DType]:
    """Evaluate the op on one element, since the output dtypes do not depend on the extents."""
    x = Array.from_numpy(np.full((1,) * len(probe.shape), probe.fill_value, probe.dtype.numpy))
    call = Call(checker.signature.op.name, {"x": x, **probe.arguments})
    expectation = compute_expectation(
        checker.signature, call, checker.capabilities.declaration.traits
    )
    return [output.dtype for output in expectation.outputs]


def _get_condition_variables(signature: Signature, probe: Probe) -> dict[str, Any]:
    """Return the `when` variables of the input that are known without reading its elements."""
    size = prod(probe.shape)
    return {
        **signature.defaults,
        **probe.arguments,
        "shape": probe.shape,
        "shape_of": {"x": probe.shape},
        "ndim": len(probe.shape),
        "size": size,
        "length": probe.shape[probe.arguments["axis"]] if "axis" in probe.arguments else size,
        "dtypes": [probe.dtype.name],
        "passed": ["x", *probe.arguments],
        **dict.fromkeys(("has_nan", "has_inf", "inplace", "gradient"), False),
    }


def _run_probe(checker: CaseChecker, prepared: PreparedProbe) -> list[Failure]:
    """Return the failures. Raise _InsufficientMemoryError if lack of memory prevents a result."""
    limit_text = f"{MEMORY_LIMIT_BYTES / 1e9:.1f} GB"
    timeout = _TIMEOUT_MULTIPLIER * checker.timeouts.full_timeout
    # One worker runs a probe at a time, so that their memory use does not add up.
    with FileLock(Path(tempfile.gettempdir()) / f"opconform-{os.getuid()}.lock", mode=0o600):
        if (free_bytes := psutil.virtual_memory().available) < MEMORY_LIMIT_BYTES:
            raise _InsufficientMemoryError(
                f"it needs {limit_text} of free memory, and there is {free_bytes / 1e9:.1f} GB"
            )
        checker.backend.restart()
        (response,) = checker.backend.run([prepared.request], timeout)
        checker.backend.restart()
    if response.status == "setup-failed":
        raise _InsufficientMemoryError(f"the backend could not build the input: {response.message}")
    if any(word in response.message.lower() for word in _OUT_OF_MEMORY_WORDS):
        raise _InsufficientMemoryError(
            f"the backend needs more than {limit_text}: {response.message}"
        )
    violations = ResultComparator(prepared.expectation).find_violations(prepared, response)
    return [
        Failure(
            prepared, response, violation, checker.matcher.find_match(prepared, response, violation)
        )
        for violation in violations
    ]
