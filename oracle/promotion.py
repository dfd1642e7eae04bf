"""Type promotion: the common dtype of an op's operands, in each dialect."""

from collections.abc import Sequence
from functools import cache, reduce

from opconform.oracle.dtypes import (
    DTYPES,
    DType,
    Kind,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int64,
    uint8,
)
from opconform.oracle.errors import Unspecified
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits

Operands = Sequence[Array | complex]

_KINDS = {bool: Kind.BOOL, int: Kind.INTEGER, float: Kind.REAL, complex: Kind.COMPLEX}


@cache
def _promote_within_kind(a: DType, b: DType) -> DType | None:
    """Return the smallest dtype that represents both, for two integer or two floating dtypes."""
    if a is b:
        return a
    if a.is_floating:
        real = max(a.real, b.real, key=lambda dtype: dtype.bits)
        if Kind.COMPLEX in (a.kind, b.kind):
            return real.complex
        return float32 if a.is_half and b.is_half else real
    if a.signed == b.signed:
        return max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.signed else (b, a)
    return DTYPES.get(f"int{max(signed.bits, 2 * unsigned.bits)}")


def _is_same_category(a: DType, b: DType) -> bool:
    """Return whether both dtypes have the same kind, or both are floating."""
    return a.kind is b.kind or (a.is_floating and b.is_floating)


def _split_operands(operands: Operands) -> tuple[list[Array], Kind | None]:
    """Return the arrays, and the highest kind among the Python scalars."""
    arrays = [x for x in operands if isinstance(x, Array)]
    if not arrays:
        raise Unspecified(f"at least one operand must be an array, got {list(operands)}")
    kinds = [_KINDS[type(x)] for x in operands if not isinstance(x, Array)]
    return arrays, max(kinds, default=None)


def get_scalar_kind(value: complex) -> Kind:
    return _KINDS[type(value)]


def infer_python_dtype(values: Sequence[complex], traits: Traits) -> DType:
    """Return the default dtype of the highest kind among the Python scalars `values`."""
    floating = traits.default_floating
    kind = max(_KINDS[type(value)] for value in values)
    return (bool_, traits.default_integer, floating, floating.complex)[kind]


def promote_array_api(operands: Operands) -> DType:
    """Apply the standard's "Type Promotion Rules", which leave mixed kinds unspecified."""

    def promote_pair(a: DType, b: DType) -> DType:
        promoted = _promote_within_kind(a, b) if _is_same_category(a, b) else None
        if promoted is None:
            raise Unspecified(f"the standard does not promote {a} with {b}")
        return promoted

    arrays, kind = _split_operands(operands)
    dtype = reduce(promote_pair, (x.dtype for x in arrays))
    if kind is None or kind is dtype.kind or (dtype.is_floating and Kind.BOOL < kind < dtype.kind):
        return dtype
    if dtype.is_floating and kind is Kind.COMPLEX:
        return dtype.complex
    raise Unspecified(
        f"the standard does not promote {dtype} with a Python scalar of kind {kind.name.lower()}"
    )


def get_smallest_floating(dtype: DType) -> DType:
    """Return NumPy's floating dtype for a boolean or integer `dtype`."""
    if dtype.is_floating:
        return dtype
    return float16 if dtype.bits <= 8 else float32 if dtype.bits == 16 else float64


def promote_numpy_pair(a: DType, b: DType) -> DType:
    """Return the dtype that NumPy promotes two dtypes to."""
    low, high = sorted((a, b), key=lambda dtype: dtype.kind)
    if low is bool_:
        return high
    return (
        _promote_within_kind(get_smallest_floating(low) if high.is_floating else low, high)
        or float64
    )


def promote_numpy(operands: Operands) -> DType:
    """Apply NEP 50: a Python scalar takes the array's dtype, unless it is of a higher kind."""
    arrays, kind = _split_operands(operands)
    # Sort by descending kind, so that each integer is promoted with a floating dtype first.
    dtype = reduce(
        promote_numpy_pair, sorted((x.dtype for x in arrays), key=lambda dtype: -dtype.kind)
    )
    if kind is None or kind <= dtype.kind:
        return dtype
    if dtype.is_floating:
        return dtype.complex
    return {Kind.INTEGER: int64, Kind.REAL: float64, Kind.COMPLEX: complex128}[kind]


def promote_cupy(operands: Operands) -> DType:
    """Apply NumPy's rules. For bfloat16, CuPy defers to ml_dtypes.

    ml_dtypes keeps bfloat16 with an 8-bit integer. With a Python float it gives bfloat16 or
    float32, depending on its version.
    """
    arrays, kind = _split_operands(operands)
    dtypes = {x.dtype for x in arrays}
    if bfloat16 in dtypes and dtypes <= {bfloat16, bool_, int8, uint8}:
        if kind is Kind.REAL:
            raise Unspecified("CuPy does not define the dtype of bfloat16 with a Python float")
        if kind is not Kind.COMPLEX:
            return bfloat16
    return promote_numpy(operands)


def promote_torch(operands: Operands) -> DType:
    """Apply "Tensor Attributes": 0-d tensors, then scalars, count only if of a higher kind."""

    def promote_pair(a: DType, b: DType) -> DType:
        promoted = (
            _promote_within_kind(a, b)
            if _is_same_category(a, b)
            else max(a, b, key=lambda d: d.kind)
        )
        if promoted is None:
            raise Unspecified(f"torch does not promote {a} with {b}")
        return promoted

    def promote_tiers(first: DType, second: DType) -> DType:
        if second.kind <= first.kind:
            return first
        if first is float16:
            raise Unspecified(
                f"float16 with {second} promotes to complex32, which is experimental in torch"
            )
        return first.complex if first.is_floating else second

    arrays, kind = _split_operands(operands)
    tiers = [[x.dtype for x in arrays if x.shape], [x.dtype for x in arrays if not x.shape]]
    if kind is not None:
        tiers.append([(bool_, int64, float32, complex64)[kind]])
    return reduce(promote_tiers, (reduce(promote_pair, tier) for tier in tiers if tier))
