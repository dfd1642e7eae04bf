"""The dtypes that a library accepts for an op besides those that the op is designed for.

`python -m benchmarks.accepted_dtypes BACKEND` lists the dtypes that a dialect still lacks.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import (
    BOOL,
    COMPLEX,
    FLOATING,
    INTEGER,
    REAL,
    DType,
    DTypes,
    bool_,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int64,
    uint8,
)
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.promotion import get_smallest_floating
from opconform.oracle.registry import DTypeAssignment
from opconform.oracle.tensors.array import Array

Typing = Callable[[Arguments, DType], DTypeAssignment | None]


class ExtraDTypes(NamedTuple):
    dtypes: DTypes
    typing: Typing | None = None
    """Replaces `Rule.typing` where the operands promote to one of `dtypes`."""
    is_optional: bool = False
    """The library has these kernels on some devices or for some arguments, so a call may raise."""
    is_converted_first: bool = False
    """`typing` applies if any operand has one of `dtypes`, whatever they promote to."""


def _compute_in(working: DType, result: DType | None = None) -> Typing:
    return lambda args, dtype: (working, (result or working,))


def _infer_floating_loop(args: Arguments, dtype: DType) -> DTypeAssignment:
    """Return the dtypes of the narrowest floating ufunc loop to which x1 and x2 cast safely."""
    operands = [x.dtype if isinstance(x, Array) else dtype for x in (args["x1"], args["x2"])]
    floating = max(map(get_smallest_floating, operands), key=lambda loop: loop.bits)
    return floating, (floating,)


def _convert_to_double(args: Arguments, dtype: DType) -> DTypeAssignment:
    double = complex128 if dtype in COMPLEX else float64
    return double, (double,)


def _assign(op_names: str, extra: ExtraDTypes) -> dict[str, ExtraDTypes]:
    return dict.fromkeys(op_names.split(), extra)


def _assign_to_each_rank(op_names: str, extra: ExtraDTypes) -> dict[str, ExtraDTypes]:
    return {f"{name}{rank}d": extra for name in op_names.split() for rank in (1, 2, 3)}


_EXACT = INTEGER + BOOL

# The documentation of both libraries defines these.
_COMMON = {
    **_assign("logical_and logical_or logical_xor logical_not", ExtraDTypes(FLOATING + INTEGER)),
    **_assign(
        "fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft",
        ExtraDTypes((float32, float64, *_EXACT)),
    ),
    **_assign("fft.rfft fft.rfftn fft.ihfft fft.fftshift fft.ifftshift", ExtraDTypes(_EXACT)),
    **_assign("real meshgrid diff linalg.outer", ExtraDTypes(BOOL)),
    "signbit": ExtraDTypes(_EXACT, _compute_in(float64, bool_)),
    "linspace": ExtraDTypes(INTEGER),
}

_NUMPY = {
    **_COMMON,
    # "Type casting rules" of ufuncs: a call takes the first loop to which it casts safely.
    **_assign(
        "pow square conj floor_divide fmod remainder bitwise_left_shift bitwise_right_shift",
        ExtraDTypes(BOOL, _compute_in(int8)),
    ),
    **_assign(
        "hypot atan2 logaddexp copysign nextafter", ExtraDTypes(_EXACT, _infer_floating_loop)
    ),
    "round": ExtraDTypes(BOOL, _compute_in(float16)),
    **_assign(
        "ceil floor trunc searchsorted matmul tensordot vecdot linalg.trace", ExtraDTypes(BOOL)
    ),
    "clip": ExtraDTypes(BOOL, is_optional=True),
    "imag": ExtraDTypes(REAL + BOOL),
    "isin": ExtraDTypes(COMPLEX + BOOL),
    # numpy.linalg converts integers to float64.
    **_assign(
        "linalg.matrix_norm linalg.matrix_rank linalg.svdvals linalg.eigvalsh linalg.eigh",
        ExtraDTypes(INTEGER),
    ),
    **_assign(
        "linalg.det linalg.slogdet linalg.inv linalg.solve linalg.pinv linalg.qr linalg.svd",
        ExtraDTypes(INTEGER, _convert_to_double, is_converted_first=True),
    ),
}

_TORCH = {
    **_COMMON,
    **_assign("atan2 copysign", ExtraDTypes(_EXACT)),
    "conj": ExtraDTypes(BOOL),
    "square": ExtraDTypes(BOOL, _compute_in(int64)),
    **_assign("clip clamp_min clamp_max pad scatter_reduce", ExtraDTypes(BOOL, is_optional=True)),
    "embedding": ExtraDTypes(COMPLEX + _EXACT, is_optional=True),
    "silu": ExtraDTypes(COMPLEX, is_optional=True),
    **_assign("hardtanh relu6 linear", ExtraDTypes(INTEGER, is_optional=True)),
    **_assign_to_each_rank("max_pool", ExtraDTypes(INTEGER, is_optional=True)),
    **_assign_to_each_rank("conv conv_transpose", ExtraDTypes(COMPLEX + INTEGER, is_optional=True)),
    "interpolate": ExtraDTypes((uint8,), _compute_in(float32, uint8), is_optional=True),
}

# `jax.nn` documents no dtypes. Its activations convert integers to floats by no stated rule.
_JAX = {
    **_assign("topk pad", ExtraDTypes(BOOL)),
    **_assign("rsqrt sigmoid silu", ExtraDTypes(COMPLEX, is_optional=True)),
    **_assign_to_each_rank("max_pool", ExtraDTypes(INTEGER, is_optional=True)),
    **_assign_to_each_rank("conv conv_transpose", ExtraDTypes(COMPLEX + INTEGER, is_optional=True)),
}

_EXTRA_DTYPES: Mapping[str, Mapping[str, ExtraDTypes]] = {
    "numpy": _NUMPY,
    "torch": _TORCH,
    "jax": _JAX,
}
_NO_EXTRA_DTYPES = ExtraDTypes(())


def get_extra_dtypes(signature: Signature) -> ExtraDTypes:
    """Return the entry for the op and the dialect of `signature`, which may have no dtypes."""
    op, table = signature.op, _EXTRA_DTYPES.get(signature.dialect.name, {})
    return table.get(op.alias_of or op.name, _NO_EXTRA_DTYPES)


def add_extra_dtypes(signature: Signature) -> Signature:
    """Return `signature` with a rule that also accepts its extra dtypes."""
    extra, rule = get_extra_dtypes(signature), signature.rule
    if not extra.dtypes:
        return signature

    def infer_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
        dtypes = [dtype]
        if extra.is_converted_first:
            dtypes = [args[name].dtype for name in signature.op.promoted_operands]
        applies = extra.typing and any(dtype in extra.dtypes for dtype in dtypes)
        typing = extra.typing if applies else rule.typing
        return typing(args, dtype) if typing else None

    accepts = (*signature.accepts, *extra.dtypes)
    return replace(signature, rule=rule.but(accepts=accepts, typing=infer_dtypes))
