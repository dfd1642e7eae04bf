"""`check`: one function against one op, from a user's own test or notebook."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from opconform.backends.adapters.user_kernel import Kernel
from opconform.backends.catalog import (
    NAMED_BACKENDS,
    get_backend_family,
    get_default_dialect,
    normalize_backend_name,
)
from opconform.conformance.findings.case_serialization import decode_case
from opconform.conformance.kernel_check.interface import Interface, inspect_kernel
from opconform.conformance.kernel_check.options import CheckOptions, convert_to_tuple
from opconform.conformance.kernel_check.parameters import Binding, bind_parameters, parse_dtype
from opconform.conformance.kernel_check.report import (
    TIME_LIMIT_REASON,
    report_results,
    track_progress,
)
from opconform.conformance.kernel_check.run import KernelRun
from opconform.conformance.known_failures import file
from opconform.conformance.session.results import build_results
from opconform.conformance.session.settings import (
    Settings,
)
from opconform.oracle.dialects import REFERENCE, find_op, find_signature
from opconform.oracle.dialects.float8 import list_argument_dtypes
from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Limits, Signature
from opconform.oracle.dtypes import FLOAT8, DTypes
from opconform.oracle.ops.operators import SCALAR_OVERLOADS
from opconform.oracle.ops.scaled_products import WIDE_DTYPES
from opconform.oracle.traits import Traits
from opconform.reports.results import Results
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.kernels.op_shapes import declare_op_shapes
from opconform.strategies.kernels.operands import resolve_mutates
from opconform.strategies.scenarios import Scenario, find_scenario

_DEFAULT_SCENARIOS = tuple(
    map(Scenario, ("basic", "empty", "size1", "noncontiguous", "special", "large", "dense"))
)
_PRODUCT_ACCUMULATIONS = ("prod", "cumulative_prod")
"""Their only intermediate is the accumulator, which must not be in half precision."""


def _select_dtypes(signature: Signature, requested: Any) -> DTypes:
    if requested is None:
        return tuple(dtype for dtype in signature.op.dtypes if dtype in signature.accepts)
    dtypes = tuple(map(parse_dtype, convert_to_tuple(requested)))
    accepted = signature.accepts + signature.float8_dtypes
    if foreign := [dtype.name for dtype in dtypes if dtype not in accepted]:
        raise ValueError(f"{signature.op.name} is not defined for {foreign[0]}")
    return dtypes


def _list_result_dtypes(signature: Signature, selected: DTypes, binding: Binding) -> DTypes:
    """Return the dtypes, besides the `selected` ones, that a float8 kernel is asked to return."""
    if signature.op.dtypes == FLOAT8:
        return WIDE_DTYPES
    if all(dtype.is_float8 for dtype in selected):
        return signature.cast_partners
    return tuple(dtype for dtype in list_argument_dtypes(binding.fixed) if dtype.is_float8)


def _restrict_signature(
    signature: Signature, interface: Interface, binding: Binding, limits: Limits
) -> Signature:
    """Return `signature` with only the calls whose every argument reaches the kernel."""
    op, rule = signature.op, signature.rule
    fixed, omitted = dict(binding.fixed), set(binding.untested)
    omitted |= {name for name in op.optional_operands if fixed.get(name, ...) is None}
    fixed = {name: value for name, value in fixed.items() if name not in omitted}
    if limits.last_axis and fixed.get("axis", -1) != -1:
        raise ValueError(f"last_axis_only=True, but the axis is fixed to {fixed['axis']!r}")
    if "axis" in omitted:
        # Without an axis the kernel works on the op's default one, or else on the last.
        has_default = Axis.OMITTED in rule.axis and "axis" not in rule.required
        if limits.last_axis or not has_default or signature.defaults["axis"] == -1:
            omitted.remove("axis")
            fixed["axis"] = -1
        else:
            limits = replace(limits, no_axis=True)
    if fixed.get("axis") == -1:
        limits = replace(limits, last_axis=True)
    elif "axis" in fixed:
        limits = replace(limits, no_axis=True)
        rule = rule.but(axis=rule.axis | Axis.OMITTED)
        rule = rule.but(defaults={**rule.defaults, "axis": fixed["axis"]})
    elif "axis" in binding.scalar_only:
        rule = rule.but(axis=rule.axis & ~Axis.TUPLE)
    if "axis" in binding.non_null and signature.defaults["axis"] is None:
        rule = rule.but(axis=rule.axis & ~Axis.SINGLE)

    takes_out = any(parameter.name == "out" for parameter in interface.parameters or ())
    is_native = binding.arguments is None
    scalars = [name for name in rule.scalars if name in {*binding.scalar_only, *fixed}]
    rule = rule.but(
        needs_axis=() if "axis" in omitted and not is_native else rule.needs_axis,
        without=(*rule.without, *sorted(omitted - {"axis"})),
        required=tuple(name for name in rule.required if name not in omitted),
        mixes_dtypes=False,
        scalars=rule.scalars if op.name in SCALAR_OVERLOADS else tuple(scalars),
        fields=rule.fields and is_native,
        out=rule.out if takes_out or is_native else None,
        inplace=rule.inplace if rule.inplace == "out" and (takes_out or is_native) else "",
    )
    passed = [index for index, name in enumerate(op.positional, 1) if name not in omitted]
    required = [index for index, name in enumerate(op.positional, 1) if name in binding.non_null]
    limits = replace(
        limits,
        operands=(max(required, default=min(len(passed), 1)), max(passed, default=0)),
        omitted=frozenset(omitted),
        fixed=fixed,
        non_null=binding.non_null,
        scalar_only=binding.scalar_only,
    )
    plain_names = signature.uses_oracle_names or not is_native
    return replace(signature, rule=rule, limits=limits, uses_oracle_names=plain_names)


def _decode_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    return decode_case(stored).numpy()


def _describe_untested(
    signature: Signature, restricted: Signature, settings: Settings, results: Results
) -> list[str]:
    """Return a line for each part of the op's domain that no call covered."""
    limits = restricted.limits
    assert limits
    checked = {dtype for cell in results.cells for dtype in cell.dtypes}
    nullable = [name for name in limits.non_null if signature.defaults.get(name, ...) is None]
    skipped = [scenario for scenario in Scenario if scenario not in settings.scenarios]
    gaps = {
        "parameters": sorted(limits.omitted),
        "values other than": [f"{name}={value!r}" for name, value in limits.fixed.items()],
        "None for": sorted(nullable),
        "arrays or tuples for": sorted(limits.scalar_only & {*signature.op.operands, "axis"}),
        "dtypes": [d.name for d in _select_dtypes(signature, None) if d.name not in checked],
        "scenarios": [
            scenario.value for scenario in skipped if is_scenario_applicable(signature, scenario)
        ],
        "ranks other than": [*map(str, limits.ranks)],
        "broadcasting of": [*signature.op.promoted_operands] * limits.same_shapes,
    }
    return [f"{title}: {', '.join(names)}" for title, names in gaps.items() if names]


def check_against_op(
    kernel: Callable[..., Any],
    op: str,
    options: CheckOptions,
    /,
    *,
    backend: str = "numpy",
    parameters: Mapping[str, str | None] | None = None,
    fixed: Mapping[str, Any] | None = None,
    dtypes: Any = None,
    ranks: int | Collection[int] | None = None,
    last_axis_only: bool = False,
    same_shapes_only: bool = False,
    traits: Traits | None = None,
    half_intermediates: bool = True,
    dialect: str | None = None,
) -> Results:
    """Raise `KernelError`, with a shrunk case for each cause, unless `kernel` computes `op`.

    The kernel gets the arrays of `backend`, in another process. Its parameters are matched to the
    op's by name, by synonym and by position. `parameters` maps any other name of the kernel's to
    the op's name or to None, and `fixed` gives the op parameters that have only one value.
    """
    __tracebackhide__ = True
    if not callable(kernel):
        raise TypeError(f"the kernel must be a function, and {kernel!r} is none")
    limits = Limits(
        ranks=() if ranks is None else convert_to_tuple(ranks),
        last_axis=last_axis_only,
        contiguous=options.contiguous_only,
        same_shapes=same_shapes_only,
    )
    if ranks is not None and not (
        limits.ranks and all(type(n) is int and 0 <= n <= 32 for n in limits.ranks)
    ):
        raise ValueError(f"ranks must be integers from 0 to 32, and not {ranks!r}")
    for name, value in (("parameters", parameters), ("fixed", fixed)):
        if not isinstance(value, Mapping | None):
            raise TypeError(f"{name} must be a dict, and not {value!r}")
    backend, found = normalize_backend_name(backend), find_op(op)
    default_dialect = get_default_dialect(backend)
    dialect = dialect or (default_dialect if default_dialect in found.dialects else REFERENCE)
    signature, interface = find_signature(op, dialect), inspect_kernel(kernel)
    library = NAMED_BACKENDS.get(get_backend_family(backend) or "", (backend,))[0]
    implied = {"axis": -1} if last_axis_only and "axis" in signature.parameters else {}
    binding = bind_parameters(
        signature, interface, library, parameters or {}, {**implied, **(fixed or {})}
    )
    restricted = _restrict_signature(signature, interface, binding, limits)
    declared_shapes = None
    if options.shapes is not None or options.dims is not None:
        declared_shapes = declare_op_shapes(restricted, options.shapes, options.dims)
        assert restricted.limits
        declared_ranks = tuple({len(axes) for axes in declared_shapes.axes.values()})
        restricted = replace(restricted, limits=replace(restricted.limits, ranks=declared_ranks))
    mutable_names = resolve_mutates(options.mutates, found.operands, found.operands)
    gradients, scenarios = options.gradients, options.scenarios
    if mutable_names and gradients:
        raise ValueError("mutates with gradients=True needs reference= instead of op=")
    output_files = options.prepare_output_files()
    chosen = _DEFAULT_SCENARIOS if scenarios is None else tuple(map(find_scenario, scenarios))
    selected_dtypes = _select_dtypes(signature, dtypes)
    kernel_dtypes = selected_dtypes + _list_result_dtypes(signature, selected_dtypes, binding)
    if scenarios is None and any(dtype.is_float8 for dtype in kernel_dtypes):
        chosen += (Scenario.FLOAT8,)
    # The library's own function keeps the known failures that it has in a run.
    has_known_failures = binding.arguments is None and get_backend_family(backend)
    settings = Settings(
        backend,
        dialect,
        ops=(found.name,),
        scenarios=(*chosen, *[Scenario.GRADIENT] * gradients),
        dtypes=tuple(dtype.name for dtype in selected_dtypes),
        seed=options.seed,
        profile=options.profile,
        timeout=options.timeout,
        entries=tuple(
            file.read_shipped_failures(backend.partition(":")[0]) if has_known_failures else ()
        ),
    )
    rounds_steps = half_intermediates and found.name not in _PRODUCT_ACCUMULATIONS
    allowances = ("base2_softmax", *["rounds_steps_to_half"] * rounds_steps)
    target = Kernel(
        interface.function,
        restricted.function,
        kernel_dtypes,
        found.positional,
        binding.arguments,
        traits,
        allowances,
    )
    with KernelRun(
        settings, target, restricted, declared_shapes, mutable_names, options.time_limit
    ) as run:
        declaration = run.capabilities.declaration
        if dtypes is not None and (absent := set(selected_dtypes) - set(declaration.dtypes)):
            raise ValueError(f"backend {backend!r} has no {absent.pop()}")
        if gradients and not declaration.gradients:
            raise ValueError(f"backend {backend!r} has no gradients; torch and jax have")
        labels = [f"{name} · {scenario}" for name, scenario in run.cells]
        cells = track_progress(run.cells, labels, verbose=options.verbose)
        reports = [run.check_cell(*cell) for cell in cells]
        is_partial = any(TIME_LIMIT_REASON in cell_report.cell.reason for cell_report in reports)
        results = build_results(run, reports, partial=is_partial)
    output_files.write(results)
    untested = _describe_untested(signature, restricted, settings, results)
    report_results(results, untested, _decode_arguments, verbose=options.verbose)
    if not results.checks:
        raise ValueError(f"no call of {found.name} is within these limits, so nothing was checked")
    return results
