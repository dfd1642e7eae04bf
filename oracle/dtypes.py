"""The dtypes that ops are tested in. A new dtype is one `DType` here, added to its group."""

import importlib
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np

from opconform.oracle.errors import lookup_name


class Kind(IntEnum):
    """The dtype categories in promotion order, lowest first."""

    BOOL = 0
    INTEGER = 1
    REAL = 2
    COMPLEX = 3


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A dtype, compared by identity. Its floating-point limits are read lazily from `finfo`."""

    name: str
    kind: Kind
    bits: int
    signed: bool = True
    is_extension: bool = False
    """`ml_dtypes` provides it, so plain NumPy can neither create it nor take it over DLPack."""
    reduced_precision: int | None = None
    """Overrides `precision`. See `with_precision`."""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def with_precision(self, precision: int) -> "DType":
        """Return an arithmetic format with this exponent range and fewer significand bits."""
        return replace(self, reduced_precision=precision)

    @cached_property
    def _provider(self) -> Any:
        # Importing ml_dtypes takes 6 times as long as importing NumPy, and most runs never need it.
        return importlib.import_module("ml_dtypes") if self.is_extension else np

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype."""
        return np.dtype(getattr(self._provider, self.name) if self.is_extension else self.name)

    @cached_property
    def precision(self) -> int:
        """The number of significand bits, including the implicit one; 0 if not floating."""
        if not self.is_floating:
            return 0
        return self.reduced_precision or int(self._provider.finfo(self.numpy).nmant) + 1

    @cached_property
    def max_exponent(self) -> int:
        """Finite values are below 2 ** max_exponent; 0 if not floating."""
        return int(self._provider.finfo(self.numpy).maxexp) if self.is_floating else 0

    @cached_property
    def is_floating(self) -> bool:
        return self.kind >= Kind.REAL

    @cached_property
    def is_half(self) -> bool:
        return self.kind is Kind.REAL and self.bits == 16

    @cached_property
    def is_float8(self) -> bool:
        return self.kind is Kind.REAL and self.bits == 8

    @cached_property
    def has_infinity(self) -> bool:
        """In the name of a float8 format, "fn" stands for finite values and NaN only."""
        return self.is_floating and "fn" not in self.name

    @cached_property
    def has_negative_zero(self) -> bool:
        """In the name of a float8 format, "uz" stands for an unsigned zero."""
        return self.is_floating and not self.name.endswith("uz")

    @cached_property
    def real(self) -> "DType":
        """The dtype of one component."""
        return DTYPES[f"float{self.bits // 2}"] if self.kind is Kind.COMPLEX else self

    @cached_property
    def complex(self) -> "DType":
        """The narrowest complex dtype that can represent this floating dtype."""
        return complex128 if self.is_floating and self.real.bits > float32.bits else complex64

    @cached_property
    def max_value(self) -> Any:
        """The largest finite value."""
        if self.is_float8:
            return float(self._provider.finfo(self.numpy).max)
        if self.is_floating:
            return (2 - self.epsilon) * 2.0 ** (self.max_exponent - 1)
        return 2 ** (self.bits - self.signed) - 1

    @cached_property
    def min_value(self) -> Any:
        """The most negative finite value, or 0 for an unsigned dtype."""
        if self.is_floating:
            return -self.max_value
        return -self.max_value - 1 if self.signed else 0

    @cached_property
    def smallest_normal(self) -> float:
        if self.is_float8:
            return float(self._provider.finfo(self.numpy).smallest_normal)
        return 2.0 ** (2 - self.max_exponent)

    @cached_property
    def epsilon(self) -> float:
        """One ULP at 1."""
        return 2.0 ** (1 - self.precision)


bool_ = DType("bool", Kind.BOOL, 1, signed=False)
int8, int16, int32, int64 = (DType(f"int{n}", Kind.INTEGER, n) for n in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{n}", Kind.INTEGER, n, False) for n in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{n}", Kind.REAL, n) for n in (16, 32, 64))
bfloat16 = DType("bfloat16", Kind.REAL, 16, is_extension=True)
float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz = (
    DType(f"float8_{name}", Kind.REAL, 8, is_extension=True)
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
)
complex64, complex128 = (DType(f"complex{n}", Kind.COMPLEX, n) for n in (64, 128))

DTypes = tuple[DType, ...]

BOOL: DTypes = (bool_,)
INTEGER: DTypes = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
HALF: DTypes = (float16, bfloat16)
REAL_FLOATING: DTypes = (float32, float64, *HALF)
COMPLEX: DTypes = (complex64, complex128)
FLOATING = REAL_FLOATING + COMPLEX
SINGLE_AND_DOUBLE = (float32, float64, *COMPLEX)
REAL = REAL_FLOATING + INTEGER
NUMERIC = FLOATING + INTEGER
ALL = NUMERIC + BOOL
"""The dtypes that ops compute in."""
FLOAT8: DTypes = (float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz)
"""Storage formats, which only the ops in `dialects/float8.py` take."""

DTYPES = {dtype.name: dtype for dtype in ALL + FLOAT8}


@cache
def as_dtype(dtype: Any) -> DType:
    """Return the `DType` for a name, a NumPy dtype or a NumPy scalar type."""
    if isinstance(dtype, DType):
        return dtype
    return lookup_name("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, DTYPES)
