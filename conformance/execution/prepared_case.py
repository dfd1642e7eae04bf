"""Converting a case into a backend request, paired with the expected result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from opconform.backends.adapter import Declaration
from opconform.backends.worker.protocol import Operand, Request, Slot
from opconform.oracle.dialects.extra_dtypes import get_extra_dtypes
from opconform.oracle.dialects.overlap import may_reject_overlap
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, complex128, float64
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Call, Out
from opconform.oracle.evaluation.expectation import Expectation, compute_expectation
from opconform.oracle.families.declaration import QUERY
from opconform.oracle.modes import Mode
from opconform.oracle.registry import Aliasing
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.strategies.case import Case
from opconform.strategies.inputs.memory_layouts import CONTIGUOUS, Layout, compute_placement

T = TypeVar("T")

_SINGLE_CALL_SIZES = range(9, 200)
"""A call on contiguous operands of any other size runs twice, to detect a reused result buffer:
libraries cache small and large allocations."""


class OperandLayout(NamedTuple):
    """The name, shape and memory layout of one operand of a request."""

    name: str
    shape: Shape
    layout: Layout


@dataclass(frozen=True)
class PreparedRequest:
    """A backend request, with all that is needed to compare its response."""

    op: str
    expectation: Expectation
    request: Request
    operand_layouts: list[OperandLayout]
    """One for each of `request.operands`."""
    may_be_rejected: bool = field(default=False, kw_only=True)
    """The library need not support the call, but may not fail an internal assertion."""

    @property
    def has_custom_layouts(self) -> bool:
        """Whether any operand has a layout other than the default, contiguous one."""
        return False

    @property
    def output_names(self) -> list[str]:
        count = len(self.expectation.outputs)
        return ["out"] if count == 1 else [f"out{index}" for index in range(count)]


@dataclass(frozen=True)
class PreparedCase(PreparedRequest):
    """The request for a case, which can be shrunk, stored and replayed."""

    case: Case

    @property
    def has_custom_layouts(self) -> bool:
        return bool(self.case.layouts)

    @property
    def output_names(self) -> list[str]:
        gradient = self.case.call.gradient
        if not gradient:
            return super().output_names
        if gradient.mode.is_inner_forward:
            names = [f"tangent({name})" for name in super().output_names]
        else:
            names = [f"grad({name})" for name in gradient.inputs]
        if gradient.mode is Mode.REVERSE_OVER_REVERSE:
            cotangents = [self.operand_layouts[slot].name for slot in self.request.seeds[0]]
            return [f"outer_grad({name})" for name in (*gradient.inputs, *cotangents)]
        return (
            [f"outer_tangent({name})" for name in names] if gradient.mode.is_second_order else names
        )


@dataclass(frozen=True)
class PreparedProbe(PreparedRequest):
    """A request that has no case: reading a view back, or reducing an input of 2^31 elements."""

    description: str
    """The request in one line, for the finding."""
    variables: Mapping[str, Any]
    """Values for the `when` variables that are otherwise computed from the case."""


def prepare_cases(
    signature: Signature, declaration: Declaration, cases: Sequence[Case]
) -> list[PreparedCase]:
    """Prepare `cases`, which are one call in several layouts and so share the expected result."""
    expectation = compute_expectation(signature, cases[0].call, declaration.traits)
    for dtype in (float64, complex128):
        if dtype not in declaration.dtypes and _has_result_dtype(expectation, dtype):
            expectation = Expectation(
                call_error=Unspecified("the backend lacks the result's dtype")
            )
    return [
        prepare_case(signature, case, expectation, check_paths=declaration.paths) for case in cases
    ]


def _has_result_dtype(expectation: Expectation, dtype: DType) -> bool:
    output_dtypes = (output.dtype for output in expectation.outputs)
    return dtype in output_dtypes or dtype.name in (expectation.query_result or ())


def prepare_case(
    signature: Signature, case: Case, expectation: Expectation, *, check_paths: bool = False
) -> PreparedCase:
    """Build the request for `case`.

    With `check_paths`, the backend also reports whether a foreach op takes its fast path.
    """
    call, op = case.call, signature.op
    overwrites_input = call.inplace or op.mutates_operand
    operands = _OperandList(case, op.operands[:1] if overwrites_input else ())
    args, kwargs = signature.to_library_arguments(call.map_arrays(operands.add_input).args)
    function = signature.function
    if call.gradient and op.gradient_variant:
        function = f"{op.gradient_variant}:{function}"
    request = Request(
        function,
        args,
        kwargs,
        operands.operands,
        query=op.family is QUERY,
        fields=expectation.fields,
        expects_view=expectation.aliasing is Aliasing.MUST,
    )
    may_be_rejected = _has_optional_dtype(signature, call)
    if (
        call.out
        and (index := _find_overlapped_argument(call.out, expectation, args, operands)) is not None
    ):
        (_, shape), overlap = expectation.destinations[0], call.out.overlap
        kwargs["overlap"] = overlap, index, shape
        request = request._replace(function=f"overlap_destination:{function}")
        has_same_shape = operands.layouts[args[index]].shape == shape
        may_be_rejected |= may_reject_overlap(signature, overlap, has_same_shape)
    elif call.inplace and signature.inplace == "out":
        kwargs["out"] = args[0]
    elif call.inplace:
        request = request._replace(function=signature.inplace)
    elif expectation.destinations:
        slots = operands.add_destinations(expectation.destinations)
        kwargs["out"] = slots if len(slots) > 1 else slots[0]
    elif call.gradient and not expectation.call_error:
        inputs = [operands.find_slot(name) for name in call.gradient.inputs]
        cotangents = operands.add_cotangents(expectation.cotangents)
        mode = call.gradient.mode
        named_seeds = zip(expectation.seeds, mode.seed_names, strict=False)
        seeds = [operands.add_cotangents(arrays, name) for arrays, name in named_seeds]
        request = request._replace(inputs=inputs, cotangents=cotangents, mode=mode, seeds=seeds)
    elif not (case.layouts or expectation.call_error or overwrites_input or request.query):
        max_size = max((operand.storage.flat.size for operand in operands.operands), default=0)
        request = request._replace(call_twice=max_size not in _SINGLE_CALL_SIZES)
    compares_paths = check_paths and signature.element_signature and not call.gradient
    if compares_paths and _differs_only_on_unit_axes(operands.layouts):
        row_major = {name: layout._replace(runs=()) for name, layout in case.layouts.items()}
        row_major_case = prepare_case(signature, Case(call, row_major), expectation)
        request = request._replace(contiguous_operands=row_major_case.request.operands)
    return PreparedCase(
        call.op, expectation, request, operands.layouts, case, may_be_rejected=may_be_rejected
    )


def _has_optional_dtype(signature: Signature, call: Call) -> bool:
    extra = get_extra_dtypes(signature)
    return extra.is_optional and any(
        array.dtype in extra.dtypes for _, array in call.iter_arrays(signature.op.promoted_operands)
    )


def _find_overlapped_argument(
    out: Out, expectation: Expectation, args: Sequence[Any], operands: "_OperandList"
) -> int | None:
    """Return the index in `args` of the operand that `out` overlaps, if one has its dtype."""
    if not out.overlap or len(expectation.destinations) != 1:
        return None
    ((dtype, _),) = expectation.destinations
    indices = [
        index
        for index, argument in enumerate(args)
        if isinstance(argument, Slot) and operands.operands[argument].storage.dtype is dtype
    ]
    return indices[out.overlapped % len(indices)] if indices else None


class _OperandList:
    """Collects the operands of a request. Each `add_` method returns the slots that it added."""

    def __init__(self, case: Case, overwritten_arguments: Sequence[str]) -> None:
        self._case = case
        self._overwritten_names = dict(case.call.iter_arrays(overwritten_arguments)).keys()
        self.operands: list[Operand] = []
        self.layouts: list[OperandLayout] = []

    def find_slot(self, name: str) -> Slot:
        return Slot([operand.name for operand in self.layouts].index(name))

    def add_input(self, name: str, array: Array, layout: Layout | None = None) -> Slot:
        if name == "x2" and self._case.passes_x1_twice:
            return self.find_slot("x1")
        layout = layout or self._case.get_layout(name)
        is_written = name in self._overwritten_names
        operand_layout = OperandLayout(name, array.shape, layout)
        return self._add_operand(
            operand_layout, array.dtype, layout.build_storage(array), is_written
        )

    def add_destinations(self, destinations: Sequence[tuple[DType, Shape]]) -> tuple[Slot, ...]:
        layout = self._case.get_layout("out")
        return tuple(
            self._add_operand(
                OperandLayout(name, shape, layout),
                dtype,
                layout.build_poisoned_storage(dtype, shape),
                True,
            )
            for name, (dtype, shape) in _name_items("out", destinations)
        )

    def add_cotangents(self, cotangents: Sequence[Array], role: str = "cotangent") -> list[Slot]:
        """Add cotangents or tangents, which all take the layout called "cotangent"."""
        layout = self._case.get_layout("cotangent")
        return [
            self.add_input(name, array, layout if layout.can_represent(array) else CONTIGUOUS)
            for name, array in _name_items(role, cotangents)
        ]

    def _add_operand(
        self, operand_layout: OperandLayout, dtype: DType, storage: NDArray[Any], is_written: bool
    ) -> Slot:
        _, shape, layout = operand_layout
        steps = compute_placement(layout, shape).steps
        self.operands.append(
            Operand(Array(dtype, storage.shape, storage), steps, is_written, layout.rewritten)
        )
        self.layouts.append(operand_layout)
        return Slot(len(self.operands) - 1)


def _name_items(name: str, items: Sequence[T]) -> list[tuple[str, T]]:
    """Pair a single item with `name`, and several with `name[0]`, `name[1]` and so on."""
    if len(items) == 1:
        return [(name, items[0])]
    return [(f"{name}[{index}]", item) for index, item in enumerate(items)]


def _differs_only_on_unit_axes(operands: Sequence[OperandLayout]) -> bool:
    """Return whether some stride differs from the row-major one, but only on axes of size 1."""
    differing_extents = {
        extent
        for _, shape, layout in operands
        for extent, stride, row_major_stride in zip(
            shape,
            compute_placement(layout, shape).strides,
            get_row_major_strides(shape),
            strict=True,
        )
        if stride != row_major_stride
    }
    return differing_extents == {1}
