"""The evaluation plan of a call: the formula, dtypes and arithmetic that a dialect selects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.exact import ExactAcceptance
from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dialects.float8 import list_argument_dtypes
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import FLOAT8, DType, DTypes, Kind, float32, float64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments, Call
from opconform.oracle.evaluation.conversion import OperandConverter
from opconform.oracle.evaluation.type_inference import infer_dtypes
from opconform.oracle.families.declaration import ELEMENTWISE, LINALG, SEARCHING
from opconform.oracle.registry import FORMULAS, FormulaResult, Op
from opconform.oracle.scalar.bounded import FlushableScalar
from opconform.oracle.scalar.float8 import CastRule
from opconform.oracle.scalar.precision import Arithmetic, get_arithmetic, get_rounding_function
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OutputTensor, Tensor
from opconform.oracle.traits import Traits

_TF32 = float32.with_precision(11)


@cache
def _allow_flushing(traits: Traits) -> Traits:
    return replace(traits, flushes_subnormals=True)


def _add_tf32_error(tensor: Tensor) -> None:
    """Widen, in place, the bound of each element that TF32 cannot represent."""
    round_to_tf32 = get_rounding_function(_TF32)
    for x in tensor.scalars:
        if x.is_finite and any(round_to_tf32(n) != n for n in (x.value.real, x.value.imag)):
            x.error += _TF32.epsilon * abs(x.value)


@dataclass(frozen=True)
class Plan:
    """Everything that is needed to evaluate one call."""

    signature: Signature
    op: Op
    """The signature's op, or the variant that the dialect selects for this call."""
    args: Arguments
    """The arguments, including defaults."""
    working: DType
    """The dtype that the operands are converted to."""
    results: DTypes
    traits: Traits
    rounds_once: bool
    """The result must be the exact value rounded once, with no intermediate error."""

    @staticmethod
    def from_call(signature: Signature, call: Call, traits: Traits) -> "Plan":
        """Build the plan. Raises `Invalid` or `Unspecified` if the call has no defined result."""
        rule = signature.rule
        if signature.dialect.allows_flushing:
            traits = _allow_flushing(traits)
        args = signature.complete_arguments(
            {**call.args, "out": call.out} if call.out else call.args
        )
        op = FORMULAS[rule.variant(args)] if rule.variant else signature.op
        if call.gradient and op.gradient_variant:
            op = FORMULAS[op.gradient_variant]
        if op.needs_elements and 0 in args["extents"]:
            # If a kept axis is also empty, there are no slices, so no slice is empty.
            has_slices = args["x"].shape.count(0) == args["extents"].count(0)
            error_type = signature.dialect.empty_slice if has_slices else Unspecified
            raise error_type(f"{call.op} has no value for an empty slice")
        working, results = infer_dtypes(op, signature, args, traits)
        is_correctly_rounded = (
            op.correctly_rounded
            and rule.correctly_rounded
            and (working.kind is not Kind.COMPLEX or rule.componentwise)
            and all(args[name] == op.options[name] for name in op.choices)
        )
        rounds_once = is_correctly_rounded or op.family.exact
        return Plan(signature, op, args, working, results, traits, rounds_once)

    @property
    def _uses_tf32(self) -> bool:
        return self.traits.tf32 and self.op.uses_matmul and self.working.real is float32

    @property
    def _cast_rule(self) -> CastRule:
        rule, saturates = self.signature.dialect.float8_casts, self.traits.saturates_float8
        if saturates is None:
            return rule
        return replace(rule, saturating_dtypes=FLOAT8 if saturates else ())

    @property
    def may_lack_kernel(self) -> bool:
        """Whether the call may raise because of its float8 arrays. A user's kernel must not."""
        signature = self.signature
        may_lack_kernel = signature.dialect.may_lack_float8_kernel
        if not (may_lack_kernel and signature.float8_dtypes) or signature.limits:
            return False
        has_float8 = any(dtype.is_float8 for dtype in list_argument_dtypes(self.args))
        return has_float8 and may_lack_kernel(self.op, self.args)

    @property
    def arithmetic(self) -> Arithmetic:
        """The arithmetic that the formula runs in."""
        # Integers combined with a real operand, such as a quantile's `q`, are exact in float64.
        annotations = self.op.non_promoted_operands.values()
        has_real_operand = any(annotation.dtypes[0].is_floating for annotation in annotations)
        dtype = float64 if has_real_operand and not self.working.is_floating else self.working
        if self._uses_tf32 and self.op.family is LINALG:
            dtype = _TF32
        return get_arithmetic(dtype, self.traits, rounds_once=self.rounds_once)

    def evaluate_formula(
        self, on_convert: Callable[[Array, Tensor], None] | None = None
    ) -> FormulaResult:
        """Convert the operands and apply the formula, in the current arithmetic.

        A gradient passes `on_convert`, which receives each array and its converted tensor.
        """
        op, signature = self.op, self.signature
        if op.family.exact:
            # A Python scalar may be rounded to float32 before it is rounded to half precision.
            may_skip_rounding = self.working.is_half or self.working.is_float8
        else:
            may_skip_rounding = (
                bool(self.args["dtype"] or on_convert) or not signature.dialect.rounds_operands
            )
        componentwise = signature.rule.componentwise or op.family.exact
        converter = OperandConverter(self.traits, may_skip_rounding, componentwise, op.nan_signs)
        has_exact_output = op.family is not ELEMENTWISE and not all(
            dtype.is_floating for dtype in self.results
        )
        depends_on_order = has_exact_output or op.family is SEARCHING
        flushing_changes_result = self.traits.flushes_subnormals and depends_on_order

        def convert_argument(name: str, value: Any) -> Any:
            non_promoted = op.non_promoted_operands.get(name)
            if value is None or (non_promoted and non_promoted.raw):
                return value
            if isinstance(value, tuple):
                return tuple(convert_argument(name, item) for item in value)
            if not isinstance(value, Array) and name not in op.operands:
                return value
            source_dtype = value.dtype if isinstance(value, Array) else float64
            keeps_dtype = non_promoted or (op.typing and isinstance(value, Array))
            tensor = converter.convert(value, source_dtype if keeps_dtype else self.working)
            if self._uses_tf32:
                _add_tf32_error(tensor)
            if flushing_changes_result and FlushableScalar in map(type, tensor.scalars):
                raise Unspecified(
                    f"the result depends on whether a subnormal in {name} is flushed to zero"
                )
            if on_convert and isinstance(value, Array):
                on_convert(value, tensor)
            return tensor

        args = {name: convert_argument(name, value) for name, value in self.args.items()}
        has_special_cases = self.working.kind is Kind.COMPLEX and not on_convert
        injected = {
            "working": self.working,
            "result": self.results[0],
            "traits": self.traits,
            "cast_rule": self._cast_rule,
            "special": signature.rule.special if has_special_cases else None,
        }
        return op.family.apply(op, args | injected)

    def get_result_dtype(self, output_index: int) -> DType:
        """Return the dtype of an output. The last declared dtype applies to all further outputs."""
        return self.results[min(output_index, len(self.results) - 1)]

    def build_acceptance(self, output_index: int, output: OutputTensor) -> Acceptance:
        """Return the set of values that a backend may return for one output of the formula."""
        dtype, op = self.get_result_dtype(output_index), self.op
        if not dtype.is_floating:
            return ExactAcceptance.from_output(output, dtype, wraps=self.signature.dialect.wraps)
        signed = op.family is ELEMENTWISE and op.signed_zeros
        if self.working.kind is Kind.COMPLEX:
            signed = signed and self.signature.rule.componentwise and len(op.operands) == 1
        signed = signed or (op.family.exact and op.signed_zeros)
        acceptance = IntervalAcceptance.from_output(
            output, dtype, signed=signed, faithful=dtype.is_half and not self.rounds_once
        )
        if self.traits.may_flush(dtype):
            acceptance = acceptance.allow_flush_to_zero()
        return acceptance.with_nan_signs() if op.nan_signs else acceptance


def split_foreach_call(signature: Signature, call: Call) -> Iterator[tuple[Signature, Call]]:
    """Yield one call for each list item of a foreach op; for any other op, the call itself."""
    if not (signature.element_signature and signature.op.foreach):
        yield signature, call
        return
    signature.complete_arguments(call.args)
    args, varying = dict(call.args), signature.op.foreach.varying_argument
    if varying not in signature.op.operands and isinstance(args.get(varying), Array):
        if len(args[varying].shape) != 1:
            raise Unspecified(f"{varying} must be a vector, got shape {args[varying].shape}")
        args[varying] = tuple(args[varying].flat.tolist())
    lists = {name: value for name, value in args.items() if isinstance(value, tuple)}
    lengths = set(map(len, lists.values()))
    if len(lengths) != 1 or 0 in lengths:
        actual = {name: len(items) for name, items in lists.items()}
        raise Invalid(f"the lists must have one length, which is not 0; got lengths {actual}")
    for index in range(lengths.pop()):
        items = {name: values[index] for name, values in lists.items()}
        shapes = {item.shape for item in items.values() if isinstance(item, Array)}
        if len(shapes) > 1:
            raise Unspecified(
                f"the arrays at list index {index} must have one shape, got {sorted(shapes)}"
            )
        yield (
            signature.element_signature,
            replace(call, op=signature.element_signature.op.name, args=args | items),
        )
