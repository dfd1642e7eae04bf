"""The `ArrayLibrary` for NumPy."""

import sys
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes  # noqa: F401  (registers the names of bfloat16 and the float8 formats)
import numpy as np
import psutil
from numpy.typing import NDArray

from opconform.oracle.programs.precision import get_precision
from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.values import generate_values

NAME = "numpy"


def get_version() -> str:
    return np.__version__


def configure_device(device: str) -> None:
    np.seterr(all="ignore")


def get_device(array: Any) -> str:
    return "cpu"


def get_dtype_name(array: Any) -> str:
    return str(array.dtype.name)


def get_strides(array: Any) -> Shape:
    return tuple(stride // array.itemsize for stride in array.strides)


def measure_memory(device: str) -> int:
    return int(psutil.virtual_memory().available) // 2


def to_numpy(array: Any) -> NDArray[Any]:
    result = np.asarray(array)
    return result if result.dtype.kind in "biuc" else result.astype(np.float64)


def make_array(shape: Shape, dtype: str, device: str, seed: int, **recipe: Any) -> Any:
    generator = np.random.default_rng(seed)

    def draw_samples(distribution: str, shape: Shape) -> Any:
        return getattr(generator, distribution)(size=shape)

    values = generate_values(np, draw_samples, shape, **recipe)
    if dtype.startswith("complex"):
        values = values + 1j * generate_values(np, draw_samples, shape, **recipe)
    if dtype.startswith("float8"):
        limit = get_precision(dtype).highest
        values = np.clip(values, -limit, limit)
    return np.asarray(values).astype(dtype, order="C")


def make_literal(elements: Any, shape: Shape, dtype: str, device: str) -> Any:
    return np.array(elements, dtype).reshape(shape)


def copy_array(array: Any, shape: Shape | None = None) -> Any:
    return np.array(array if shape is None else np.broadcast_to(array, shape), order="C")


def view_storage(storage: Any, shape: Shape, offset: int, strides: Shape) -> Any:
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides)


def fill_storage(values: Any, size: int, offset: int, strides: Shape) -> Any:
    """Return a vector that has `values` at these strides, and poison everywhere else."""
    storage = np.full(size, 111 if values.dtype.kind in "biu" else np.nan, values.dtype)
    view_storage(storage, values.shape, offset, strides)[...] = values
    return storage


def overwrite_array(target: Any, source: Any) -> None:
    target[...] = source


def repeat_rows(array: Any, count: int) -> Any:
    return np.tile(array, (count, *[1] * (array.ndim - 1)))


def have_same_bits(first: Any, second: Any) -> bool:
    first, second = (np.array(x, order="C", copy=None).reshape(-1) for x in (first, second))
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))


def share_memory(first: Any, second: Any) -> bool:
    return np.shares_memory(first, second)


@contextmanager
def poison_allocations() -> Any:
    """Make `np.empty` and `np.empty_like` return NaN."""
    originals = {name: getattr(np, name) for name in ("empty", "empty_like")}

    def wrap_allocator(allocate: Any) -> Any:
        def allocate_poisoned(*args: Any, **kwargs: Any) -> Any:
            array = allocate(*args, **kwargs)
            if type(array) is np.ndarray and array.dtype.kind in "biufc":
                array.fill(np.nan if array.dtype.kind in "fc" else 111)
            return array

        return allocate_poisoned

    # Numba resolves these names when it compiles, and supports only the originals.
    if "numba" not in sys.modules:
        vars(np).update({name: wrap_allocator(allocator) for name, allocator in originals.items()})
    try:
        yield
    finally:
        vars(np).update(originals)


def synchronize_device(device: str, arrays: Sequence[Any]) -> None:
    """NumPy computes synchronously."""


def is_differentiable(output: Any) -> bool:
    return False


def call_abstractly(function: Callable[..., Any], specs: Sequence[tuple[Shape, str, str]]) -> None:
    raise NotImplementedError("NumPy has no abstract evaluation")


def run_forward(function: Any, arrays: Any, differentiated: Any = (), mutated: Any = ()) -> Any:
    """Return the outputs, with each NumPy scalar as a 0-d array."""
    return [np.asarray(y) if isinstance(y, np.generic) else y for y in function(*arrays)], None
