"""Inference of the working dtype and the output dtypes of a call."""

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind, bool_
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments, iter_leaves
from opconform.oracle.registry import ArgumentKind, DTypeAssignment, Op, Result
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits


def infer_dtypes(op: Op, signature: Signature, args: Arguments, traits: Traits) -> DTypeAssignment:
    """Return the working dtype and the dtype of each output.

    Raises `Invalid` or `Unspecified` for dtypes that the dialect does not define the op for.
    """
    rule = signature.rule
    _check_non_promoted_dtypes(op, args)
    operands = list(iter_leaves(args[name] for name in op.promoted_operands))
    array_dtypes = [x.dtype for x in operands if isinstance(x, Array)]
    promoted = None if op.typing else signature.dialect.promote(operands)
    accepted = signature.accepts
    if any(dtype and dtype.is_float8 for dtype in (*array_dtypes, args["dtype"])):
        if promoted and len({*array_dtypes, promoted}) > 1:
            raise Unspecified(f"float8 does not promote, but the operands have {array_dtypes}")
        accepted += signature.float8_dtypes + signature.cast_partners
    for dtype in filter(None, (promoted, args["dtype"], *(array_dtypes if op.typing else ()))):
        if dtype not in accepted:
            error_type = Invalid if dtype in rule.rejects else Unspecified
            raise error_type(f"{signature.op.name} is not defined for {dtype}")
    if not rule.mixes_dtypes and len({*array_dtypes, promoted} - {None}) > 1:
        raise Unspecified(f"the operands must have one dtype, got {array_dtypes}")
    if not promoted:
        assert op.typing
        return op.typing(args, traits)
    if rule.typing and (assignment := rule.typing(args, promoted)):
        return assignment
    working = args["dtype"] or _get_working_dtype(op, signature, promoted, traits)
    if not working.is_floating:
        _check_integer_factors(op, args, working)
    result_dtypes = {
        Result.BOOL: bool_,
        Result.INDEX: traits.default_index,
        Result.INTEGER: traits.default_integer,
        Result.REAL: working.real,
        Result.MAGNITUDE: working.real,
        Result.COMPLEX: working.complex,
    }
    return working, tuple(result_dtypes.get(result, working) for result in op.results)


def _get_working_dtype(op: Op, signature: Signature, promoted: DType, traits: Traits) -> DType:
    """Return the dtype that a call without `dtype=` computes in."""
    if not promoted.is_floating:
        if op.results[0] is Result.WIDENED:
            return signature.dialect.widen(promoted, traits)
        if op.results[0] in (Result.FLOATING, Result.REAL, Result.COMPLEX):
            return signature.dialect.floating(promoted, traits)
    elif signature.rule.widens_floats:
        default = traits.default_floating
        return default.complex if promoted.kind is Kind.COMPLEX else default
    return promoted


def _check_non_promoted_dtypes(op: Op, args: Arguments) -> None:
    for name, annotation in op.non_promoted_operands.items():
        for x in iter_leaves([args[name]]):
            if isinstance(x, Array) and x.dtype not in annotation.dtypes:
                raise Unspecified(
                    f"{name} has dtype {x.dtype}, expected one of {list(annotation.dtypes)}"
                )


def _check_integer_factors(op: Op, args: Arguments, working: DType) -> None:
    for name in op.find_arguments(ArgumentKind.FACTOR):
        factor = args[name]
        if not (isinstance(factor, int) and working.min_value <= factor <= working.max_value):
            raise Unspecified(
                f"{name}={factor} is not an integer in the range of {working} "
                f"({working.min_value} to {working.max_value})"
            )
