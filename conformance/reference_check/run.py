"""One check of one kernel against its reference, from the start of the worker to the results."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import inf
from statistics import median

from opconform.conformance.kernel_check.options import CheckOptions
from opconform.conformance.reference_check.client import KernelWorker, WorkerExitedError
from opconform.conformance.reference_check.findings import (
    KernelOrigin,
    build_finding,
    get_primary_dtype,
)
from opconform.conformance.reference_check.messages import ProblemDescription
from opconform.conformance.reference_check.search import KernelSearch, ScenarioStatistics
from opconform.conformance.reference_check.specialization import fix_specialized_dimensions
from opconform.conformance.session.results import describe_environment
from opconform.oracle.tensors.array import Shape
from opconform.reports.results import (
    KERNEL_FAMILY,
    SCHEMA,
    BackendInfo,
    Cell,
    Results,
    Status,
)
from opconform.strategies.kernels.case import InputSpace
from opconform.strategies.kernels.dimensions import (
    build_shape_model,
    declare_dimensions,
    infer_dimensions,
)
from opconform.strategies.kernels.plan import SCENARIOS, CasePlanner

_ODD_SIZE = 47
"""Its halves, 23 and 24, differ from the ordinary sizes of the other dimensions."""


def _build_input_space(
    worker: KernelWorker, description: ProblemDescription, options: CheckOptions
) -> InputSpace:
    @cache
    def accepts(shapes: tuple[Shape, ...]) -> bool:
        try:
            return bool(worker.request("probe_shapes", shapes))
        except WorkerExitedError:
            return False

    operands, count = description.operands, description.input_count
    names = [*(operand.name for operand in operands), *description.integers]
    example_shapes = [operand.shape for operand in operands]
    example_shapes += [(value,) for value in description.integers.values()]
    dimensions = declare_dimensions(options.shapes, options.dims, names[:count], example_shapes)
    worker.request("check_example")
    if options.shapes is None:
        variable = [*range(count), *range(len(operands), len(names))]
        dimensions = infer_dimensions(names, example_shapes, variable, count, accepts)
    shape_model = build_shape_model(dimensions, example_shapes, accepts)
    space = InputSpace(operands, shape_model, description.library, options.contiguous_only)
    return _keep_halved_axes_even(worker, space)


def _keep_halved_axes_even(worker: KernelWorker, space: InputSpace) -> InputSpace:
    """Return `space` without odd sizes for a last axis that the reference splits in half.

    RoPE's `rotate_half` accepts an odd head size, but its result is then no rotation.
    """
    base, shapes = CasePlanner(space, 0, "quick").base, space.shape_model.example_shapes
    dimensions = list(space.shape_model.dimensions)
    for index, dimension in enumerate(dimensions):
        is_last_axis = any(axis == len(shapes[i]) - 1 for i, axis in dimension.axes)
        is_even = dimension.example_size % 2 == 0 and not dimension.is_declared
        if not (is_last_axis and is_even and dimension.round_size(_ODD_SIZE) == _ODD_SIZE):
            continue
        sizes = (*base.sizes[:index], _ODD_SIZE, *base.sizes[index + 1 :])
        call = space.build_call(replace(base, sizes=sizes))
        if call and worker.request("probe_halving", call, _ODD_SIZE):
            allowed = replace(dimension.allowed, multiple_of=2)
            dimensions[index] = replace(dimension, allowed=allowed, min_nonempty_size=2)
    return replace(space, shape_model=replace(space.shape_model, dimensions=tuple(dimensions)))


def _build_cell(
    name: str, dtype: str, scenario: str, statistics: ScenarioStatistics, has_finding: bool
) -> Cell:
    counts = statistics.counts
    status: Status = "pass" if counts["checks"] else "untested"
    if has_finding or statistics.has_failure:
        status = "fail"
    elif counts["unspecified"] == statistics.planned_count:
        status = "inapplicable"
    reasons = [
        f"{count} of {statistics.planned_count} cases, because {reason}"
        for reason, count in statistics.skipped_counts.items()
    ]
    return Cell(
        name,
        scenario,
        status,
        counts["checks"],
        KERNEL_FAMILY,
        counts["empty"],
        counts["size1"],
        counts["strided"],
        counts["vacuous"],
        counts["unspecified"],
        {dtype: counts["checks"]} if counts["checks"] else {},
        "; ".join(reasons),
    )


def _describe_search(search: KernelSearch, space: InputSpace) -> list[str]:
    dimensions = space.shape_model.dimensions
    sizes = [
        f"{dimension.name} {'=' if dimension.is_fixed else 'up to'} {size}"
        for dimension, size in zip(dimensions, search.largest_sizes, strict=True)
    ]
    notes = [f"sizes: {', '.join(sizes) or 'only those of the example, which the reference fixes'}"]
    if search.detectable_errors:
        tightest, typical = min(search.detectable_errors), median(search.detectable_errors)
        notes.append(
            f"tolerances are statistical: an error of {100 * tightest:.2g}% would have failed "
            f"({100 * typical:.2g}% in the median case)"
        )
    return [*notes, *search.notes]


def run_check(
    worker: KernelWorker,
    name: str,
    locate_kernel: Callable[[str], KernelOrigin],
    options: CheckOptions,
) -> Results:
    """Raise ValueError if no call can be checked. `locate_kernel` takes the device."""
    try:
        description: ProblemDescription = worker.request("describe_problem")
        start = time.monotonic()
        space = _build_input_space(worker, description, options)
        planner = CasePlanner(space, options.seed, options.profile)
        if base_call := space.build_call(planner.base):
            worker.request("trace_reference", base_call)
        notes: list[str] = []
        if options.shapes is None:
            space, notes = fix_specialized_dimensions(worker, space, planner.base)
            planner = CasePlanner(space, options.seed, options.profile)
    except MemoryError as error:
        raise ValueError(f"the example is too large for the available memory: {error}") from None
    deadline = start + (options.time_limit or inf)
    search = KernelSearch(worker, space, options.profile, deadline, description.free_bytes)
    scenarios = set(options.scenarios or SCENARIOS)
    search.run_cases([case for case in planner.list_cases() if case.scenario in scenarios])
    findings = []
    if search.diagnoses:
        origin = locate_kernel(description.device)
        findings = [
            build_finding(worker, space, origin, diagnosis) for diagnosis in search.diagnoses
        ]
    elif not search.has_checked_values and scenarios != {"empty"}:
        raise ValueError(f"no call could be checked: {_explain_no_checks(search)}")
    elif search.is_partial and options.time_limit is None:
        raise ValueError(
            f"the example is too large for memory: its float64 evaluation does not fit in "
            f"{description.free_bytes / 2**30:.1f} GiB. {search.check_count} smaller cases passed. "
            "Use a smaller example, or set a time limit to accept an incomplete check"
        )
    failing = {finding.scenario for finding in findings}
    dtype = get_primary_dtype(space)
    return Results(
        schema=SCHEMA,
        backend=BackendInfo(description.library, description.version, description.device),
        seed=options.seed,
        cells=[
            _build_cell(name, dtype, scenario, search.statistics[scenario], scenario in failing)
            for scenario in SCENARIOS
            if scenario in search.statistics or scenario in failing
        ],
        findings=sorted(findings, key=lambda f: (f.scenario == "nonfinite", f.severity_rank)),
        profile=options.profile,
        partial=search.is_partial,
        environment=describe_environment(),
        seconds=round(time.monotonic() - start, 1),
        notes=[*_describe_search(search, space), *notes, *description.notes],
    )


def _explain_no_checks(search: KernelSearch) -> str:
    statistics = search.statistics.values()
    if any(scenario.counts["vacuous"] for scenario in statistics):
        return "zeros, a constant or an input would pass for every generated input"
    reasons = [reason for scenario in statistics for reason in scenario.skipped_counts]
    if reasons or not search.first_rejection:
        return next(iter(reasons), "`scenarios` selects no case")
    return f"the reference rejects every generated input, the first with {search.first_rejection}"
