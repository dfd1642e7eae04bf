"""The rounding parameters of floating-point dtypes, by name."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module

from opconform.oracle.dtypes import DTYPES


@dataclass(frozen=True)
class Precision:
    bits: int
    unit_roundoff: float
    smallest_normal: float
    underflow: float
    """The largest absolute error of a result below `smallest_normal`."""
    highest: float

    @property
    def working(self) -> "Precision":
        """The precision in which an op on this dtype computes, before it stores its result."""
        return self if self.bits >= 32 else FLOAT32


def is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))


@cache
def get_precision(dtype: str) -> Precision:
    if dtype == "bfloat16":
        # Its `DType` imports ml_dtypes, which would cost each fresh worker process over a second.
        bits, epsilon, smallest_normal, highest = 16, 2.0**-7, 2.0**-126, 2.0**128 - 2.0**120
    elif dtype in DTYPES:
        real = DTYPES[dtype].real
        bits, epsilon, smallest_normal = real.bits, real.epsilon, real.smallest_normal
        highest = real.max_value
    else:
        # The import is slow, and only 8-bit floats need it.
        limits = import_module("ml_dtypes").finfo(dtype)
        bits, epsilon = limits.bits, float(limits.eps)
        smallest_normal, highest = float(limits.smallest_normal), float(limits.max)
    # Accelerators flush subnormals in the dtypes with float32's exponent range, but not in float16.
    underflow = smallest_normal if smallest_normal < 1e-30 else smallest_normal * epsilon / 2
    # The expected value is itself computed in float64, which doubles the error of that dtype.
    unit_roundoff = epsilon if bits == 64 else epsilon / 2
    return Precision(bits, unit_roundoff, smallest_normal, underflow, highest)


FLOAT16, FLOAT32 = get_precision("float16"), get_precision("float32")
