"""The properties of its arithmetic that a backend can declare."""

from dataclasses import dataclass

from opconform.oracle.dtypes import DType, DTypes, as_dtype, float64, int64

TENSOR_CORE_FLOAT8_BITS = 14
"""The H100 keeps 13 fraction bits in a sum of float8 products: Khattak and Mikaitis (2025)."""


@dataclass(frozen=True)
class Traits:
    flushes_subnormals: bool | DTypes = False
    """Subnormal inputs and results may be treated as zero: in all dtypes, or in those listed."""
    accumulates_in_half: bool = False
    """float16 and bfloat16 are rounded after every step, not computed in float32."""
    default_integer: DType = int64
    default_index: DType = int64
    default_floating: DType = float64
    """The Array API dialect uses these three defaults, which the standard leaves to the library."""
    max_rank: int | None = None
    """The maximum number of dimensions of an array."""
    boolean_indexing: bool = True
    data_dependent_shapes: bool = True
    """These two capabilities are optional in the standard."""
    tf32: bool = False
    """The factors of a float32 matrix product may be truncated to 11 significand bits."""
    rounds_steps_to_half: bool = False
    """As `accumulates_in_half`, but a sum is one step, which is accumulated in float32."""
    base2_softmax: bool = False
    """A softmax may scale its logits by log₂e before it subtracts the maximum, for `exp2`."""
    transforms_convolutions: bool = False
    """A convolution may use a Winograd or Fourier transform, whose error is normwise."""
    saturates_float8: bool | None = None
    """Whether a cast that overflows float8 gives the largest finite value: in every format, or in
    none. With None, the dialect's rule applies."""
    float8_accumulator_bits: int = 24
    """The significand bits that the sum in a product of float8 matrices keeps."""

    def __post_init__(self) -> None:
        if type(bits := self.float8_accumulator_bits) is not int or not 8 <= bits <= 24:
            raise ValueError(
                f"float8_accumulator_bits must be an integer from 8 to 24, got {bits!r}"
            )
        if not isinstance(flushed_dtypes := self.flushes_subnormals, bool):
            declared = (
                flushed_dtypes
                if isinstance(flushed_dtypes, tuple | list | set)
                else [flushed_dtypes]
            )
            object.__setattr__(self, "flushes_subnormals", tuple(map(as_dtype, declared)))

    def may_flush(self, dtype: DType) -> bool:
        """Return whether a subnormal number of `dtype` may be treated as zero.

        A listed float32 includes complex64 and bfloat16, whose subnormals are float32 subnormals.
        A float8 format must be listed itself: its subnormals are normal in the arithmetic.
        """
        if dtype.is_float8:
            return isinstance(self.flushes_subnormals, tuple) and dtype in self.flushes_subnormals
        if isinstance(self.flushes_subnormals, bool):
            return self.flushes_subnormals and dtype.is_floating
        return dtype.is_floating and any(
            declared.max_exponent == dtype.max_exponent and declared.precision >= dtype.precision
            for declared in self.flushes_subnormals
        )


DEFAULT_TRAITS = Traits()
