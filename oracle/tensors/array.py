"""`Array`: a dtype, a shape and the elements in row-major order.

NumPy is limited to 64 dimensions and torch is not, so the shape is stored separately.
"""

from dataclasses import dataclass
from math import gcd
from pickle import PickleBuffer
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DTYPES, DType, as_dtype

Shape = tuple[int, ...]
Offsets = NDArray[np.intp]

_MAX_COPIED_BYTES = 1 << 16
"""Up to this size, copying to `bytes` is faster than the zero-copy path."""


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    dtype: DType
    shape: Shape
    flat: NDArray[Any]

    @staticmethod
    def from_numpy(values: Any) -> "Array":
        """Return a copy of anything that `np.asarray` accepts."""
        if hasattr(values, "mask"):
            raise TypeError("masked arrays are not supported")
        array = np.asarray(values)
        dtype = as_dtype(array.dtype)
        return Array(dtype, array.shape, array.astype(dtype.numpy).reshape(-1))

    def numpy(self) -> NDArray[Any]:
        return self.flat.reshape(self.shape)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # Every array is sent to the backend's process. This is several times faster than NumPy's
        # pickling.
        flat = self.flat
        is_large = flat.nbytes > _MAX_COPIED_BYTES
        zero_copy = is_large and flat.flags.c_contiguous and int(protocol) >= 5
        data = PickleBuffer(flat.view(np.uint8).data) if zero_copy else flat.tobytes()
        return _from_bytes, (self.dtype.name, self.shape, data)

    def __repr__(self) -> str:
        return f"Array({self.dtype}, {self.shape}, {np.array2string(self.flat, separator=', ')})"


def _from_bytes(dtype_name: str, shape: Shape, data: bytes) -> Array:
    dtype = DTYPES[dtype_name]
    return Array(dtype, shape, np.frombuffer(data, dtype.numpy))


def has_same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Return whether two arrays have the same bytes in row-major order."""
    if a.nbytes == b.nbytes > _MAX_COPIED_BYTES and a.flags.c_contiguous and b.flags.c_contiguous:
        word_dtype = f"u{gcd(a.nbytes, 8)}"
        return np.array_equal(a.reshape(-1).view(word_dtype), b.reshape(-1).view(word_dtype))
    return a.tobytes() == b.tobytes()
