"""Inferring a failure's scope: which cases of a cell have it, and the conditions they share."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from math import prod

from opconform.conformance.comparison.violation import Violation
from opconform.conformance.diagnosis.confirmation import ConfirmedFailure
from opconform.conformance.diagnosis.symptoms import SymptomRecorder
from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure
from opconform.conformance.known_failures.conditions import VALUE_CLASSES, evaluate_condition
from opconform.conformance.known_failures.variables import FailureVariables
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.reports.results import Extent
from opconform.strategies.case import Case
from opconform.strategies.inputs.memory_layouts import Layout, compute_placement

_FEATURE_NAMES = {
    "half_arithmetic": "half",
    "inplace": "inplace",
    "out != None": "out",
    "has_nan": "nan",
    "has_inf": "inf",
    "magnitude > 0.001": "extreme",
    "size >= 16": "long",
    "ndim == 0": "0-d",
}
"""The conditions that a report shows as a cause, with the name of each."""

_MIN_SIZE_CHAIN = tuple(f"size >= {2**power}" for power in range(17, 0, -1))
_MAX_SIZE_CHAIN = tuple(f"size <= {4**power}" for power in range(7))
_MIN_RANK_CHAIN = tuple(f"ndim >= {rank}" for rank in (33, 6, 5, 4, 3, 2))
_MAX_RANK_CHAIN = tuple(f"ndim <= {rank}" for rank in (1, 2, 3))
_STRIDED_CHAIN = ("stride == 0", "not contiguous")

IMPLICATION_CHAINS = (
    _MIN_SIZE_CHAIN,
    ("size == 0", *_MAX_SIZE_CHAIN),
    _MIN_RANK_CHAIN,
    ("ndim == 0", *_MAX_RANK_CHAIN),
    _STRIDED_CHAIN,
    *(
        (
            f"expected == '{name}'",
            *(f"expected != '{other}'" for other in ("inf", "nan") if other != name),
        )
        for name in VALUE_CLASSES
    ),
)
"""In each chain, a condition implies those after it."""

_CAUSE_CONDITIONS = (
    *(condition for condition in _FEATURE_NAMES if condition not in _MIN_SIZE_CHAIN),
    *_MIN_SIZE_CHAIN,
    "size == 0",
    *_MIN_RANK_CHAIN,
    *_STRIDED_CHAIN,
    # Uninitialized memory has another class on each run, so no other class is relied on.
    "got == 'nan'",
    "got == 'inf'",
)
"""Unusual properties. Each counts as a cause if the shrunk case still has it."""

BOUNDING_CONDITIONS = (
    *_MAX_SIZE_CHAIN,
    *_MAX_RANK_CHAIN,
    "contiguous",
    "not has_nan",
    "not has_inf",
    *(f"expected == '{name}'" for name in VALUE_CLASSES),
    "expected != 'inf'",
    "expected != 'nan'",
)
"""Conditions outside of which the failure was not observed, which may be due to chance."""

_LAYOUT_CONDITIONS = (*_STRIDED_CHAIN, "contiguous")


class ConditionInference:
    """Narrows a list of candidate conditions to those that hold for all failures of one group."""

    def __init__(self, checker: CaseChecker, first_failure: CaseFailure) -> None:
        self._checker = checker
        self._failed_case_ids: set[int] = set()
        self._last_violation: Violation | None = None
        self._symptoms = SymptomRecorder()
        self._conditions: list[str] = []
        self._layout_features: set[str] = set()
        if not first_failure.known_failure:  # a known failure has its cause and condition already
            self._conditions = _get_candidate_conditions(checker, first_failure)
            self._layout_features = set(_get_layout_features(first_failure))

    def add_failure(self, failure: CaseFailure) -> None:
        self._failed_case_ids.add(id(failure.prepared.case))
        # The layouts of one call share a violation object if they give the same wrong result.
        differs_only_in_layout = failure.violation is self._last_violation
        self._last_violation = failure.violation
        if differs_only_in_layout:
            undecided = [name for name in self._conditions if name in _LAYOUT_CONDITIONS]
        else:
            undecided = self._conditions
            self._symptoms.record_violation(self._checker.get_variables(failure))
        if undecided:
            refuted = _find_false_conditions(self._checker.get_variables(failure), undecided)
            self._conditions = [name for name in self._conditions if name not in refuted]
        if self._layout_features:
            self._layout_features.intersection_update(_get_layout_features(failure))

    def get_scope(
        self, cases: Sequence[Case], confirmed: ConfirmedFailure, *, is_abandoned: bool
    ) -> Extent:
        """`cases` are all those of the group's dtype. With `is_abandoned`, some never ran."""
        shrunk = confirmed.failure
        refuted = _find_false_conditions(self._checker.get_variables(shrunk), self._conditions)
        causes = [condition for condition in self._conditions if condition not in refuted]
        features = self._layout_features.intersection(_get_layout_features(shrunk))
        features.update(_FEATURE_NAMES[cause] for cause in causes if cause in _FEATURE_NAMES)
        keywords = (f"{cause.split()[0]}=" for cause in causes)
        features.update(name for name in keywords if f"passes without {name}" in confirmed.notes)
        has_passing_cases = len(self._failed_case_ids) < len(cases)
        conditions = [
            condition
            for condition in self._conditions
            if (has_passing_cases if condition in BOUNDING_CONDITIONS else condition in causes)
        ]
        if is_abandoned:
            # A few crashes say little about the other inputs, which run once the crash is known.
            conditions = [condition for condition in conditions if "message" in condition]
        mask = sum(
            1 << index for index, case in enumerate(cases) if id(case) in self._failed_case_ids
        )
        symptoms = self._symptoms.get_symptoms()
        return Extent(_hash_cases(cases), f"{mask:x}", sorted(features), conditions, symptoms)


def _get_candidate_conditions(checker: CaseChecker, failure: CaseFailure) -> list[str]:
    """Return the conditions that are worth evaluating, given the first failure of a group."""
    call, violation = failure.prepared.case.call, failure.violation
    conditions = [*_CAUSE_CONDITIONS]
    conditions += [
        condition
        for condition in BOUNDING_CONDITIONS
        if violation.mismatch or "expected" not in condition
    ]
    are_floating = [array.dtype.is_floating for _, array in call.iter_arrays()]
    if not are_floating:  # without array arguments, only the output can be described
        conditions = [condition for condition in conditions if _reads_element_classes(condition)]
    elif not any(are_floating):
        conditions = [condition for condition in conditions if not re.search("nan|inf", condition)]
    if not all(are_floating):
        conditions = [condition for condition in conditions if "magnitude" not in condition]
    conditions += [
        f"{name} != {default!r}"
        for name, default in checker.signature.defaults.items()
        if name in call.args and (default is None or type(default) in (bool, int, float, str))
    ]
    if prefix := re.match(r"raised \w+|the process died of \w+", violation.message):
        conditions.append(f"{prefix[0]!r} in message")
    has_several_outputs = len(failure.prepared.expectation.outputs) > 1
    if violation.output_index is not None and has_several_outputs and not call.gradient:
        conditions.append(f"output == {violation.output_index}")
    return conditions


def _reads_element_classes(condition: str) -> bool:
    return condition.startswith(("expected ", "got "))


def _find_false_conditions(variables: FailureVariables, conditions: Sequence[str]) -> set[str]:
    """Return those `conditions` that would not match as the `when` of a known failure."""

    def holds_for_all_groups(condition: str) -> bool:
        return all(
            evaluate_condition(condition, variables.get_value) for _ in variables.iterate_groups()
        )

    # Grouping the wrong elements by class is costly, so it is done only where it is needed.
    class_conditions = list(filter(_reads_element_classes, conditions))
    false_conditions = {
        condition
        for condition in conditions
        if condition not in class_conditions
        and not evaluate_condition(condition, variables.get_value)
    }
    if class_conditions and not holds_for_all_groups(" and ".join(class_conditions)):
        false_conditions.update(
            condition for condition in class_conditions if not holds_for_all_groups(condition)
        )
    return false_conditions


def _get_layout_features(failure: CaseFailure) -> Iterator[str]:
    """Yield the name of each way in which an operand differs from a non-empty contiguous one."""
    actual_strides = failure.response.strides
    for slot, (_, shape, layout) in enumerate(failure.prepared.operand_layouts):
        if 0 in shape:
            yield "empty"
            continue
        placement = compute_placement(layout, shape)
        strides = tuple(actual_strides[slot]) if actual_strides else placement.strides
        axes = [
            (extent, stride) for extent, stride in zip(shape, strides, strict=False) if extent > 1
        ]
        magnitudes = [abs(stride) for _, stride in axes if stride]
        span = 1 + sum((extent - 1) * abs(stride) for extent, stride in axes)
        features = {
            "stride-0": 0 in strides,
            "reversed": any(stride < 0 for stride in strides),
            "permuted": magnitudes != sorted(magnitudes, reverse=True),
            "gaps": span > prod(extent for extent, stride in axes if stride),
            "strided": strides != get_row_major_strides(shape),
            "offset": placement.start > 0 or placement.size > span,
        }
        yield from (name for name, is_present in features.items() if is_present)


def _hash_cases(cases: Iterable[Case]) -> str:
    """Return a checksum that is equal for two runs that generated the same cases.

    `diff` compares it between results files, so the hashed text is part of their format.
    """
    checksum = 0
    for case in cases:
        arrays = [
            (array.dtype, array.shape, array.flat[:4].tobytes())
            for _, array in case.call.iter_arrays()
        ]
        layouts = ", ".join(
            f"{name!r}: {_format_layout(layout)}" for name, layout in case.layouts.items()
        )
        text = f"({list(case.call.args)}, {arrays}, {{{layouts}}})"
        checksum = zlib.crc32(text.encode(), checksum)
    return f"{checksum:08x}"


def _format_layout(layout: Layout) -> str:
    """Return the text of `layout` in the checksum, which must not depend on any class name."""
    axes = [
        f"Run(step={axis.step}, before={axis.before}, after={axis.after}, depth={axis.depth})"
        for axis in layout.runs
    ]
    runs = f"({axes[0]},)" if len(axes) == 1 else f"({', '.join(axes)})"
    return (
        f"Layout(runs={runs}, margin={layout.margin}, poison={layout.poison!r}, "
        f"rewritten={layout.rewritten})"
    )
