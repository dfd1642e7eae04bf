"""The `ArrayLibrary` for JAX. Its arrays are immutable and have no strides."""

import os
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opconform.conformance.reference_check.libraries import numpy as host
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.indexing import get_row_major_strides

NAME = "jax"

get_dtype_name = host.get_dtype_name
to_numpy = host.to_numpy


def get_version() -> str:
    return jax.__version__


def configure_device(device: str) -> None:
    # Otherwise this process takes most of the GPU's memory from its parent.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def get_device(array: Any) -> str:
    return str(next(iter(array.devices())).platform)


def get_strides(array: Any) -> Shape:
    return get_row_major_strides(array.shape)


def measure_memory(device: str) -> int:
    statistics = jax.devices(device)[0].memory_stats()
    return int(statistics["bytes_limit"]) if statistics else host.measure_memory(device)


def make_array(shape: Shape, dtype: str, device: str, seed: int, **recipe: Any) -> Any:
    # On the host, because JAX would compile each step of the generator for each shape.
    return jax.device_put(
        host.make_array(shape, dtype, device, seed, **recipe), jax.devices(device)[0]
    )


def make_literal(elements: Any, shape: Shape, dtype: str, device: str) -> Any:
    return jax.device_put(np.array(elements, dtype).reshape(shape), jax.devices(device)[0])


def copy_array(array: Any, shape: Shape | None = None) -> Any:
    return jax.device_put(np.array(array), array.device)


def fill_storage(values: Any, size: int, offset: int, strides: Shape) -> Any:
    return copy_array(values)


def view_storage(storage: Any, shape: Shape, offset: int, strides: Shape) -> Any:
    return storage


def overwrite_array(target: Any, source: Any) -> None:
    raise TypeError("JAX arrays are immutable")


def repeat_rows(array: Any, count: int) -> Any:
    return jnp.tile(array, (count, *[1] * (array.ndim - 1)))


def have_same_bits(first: Any, second: Any) -> bool:
    """A donated array, which JAX deletes, counts as changed."""
    is_deleted = first.is_deleted() or second.is_deleted()
    return not is_deleted and np.asarray(first).tobytes() == np.asarray(second).tobytes()


def share_memory(first: Any, second: Any) -> bool:
    return False


@contextmanager
def poison_allocations() -> Any:
    """JAX exposes no uninitialized memory."""
    yield


def synchronize_device(device: str, arrays: Sequence[Any]) -> None:
    jax.block_until_ready(arrays)


def is_differentiable(output: Any) -> bool:
    return isinstance(output, jax.Array) and bool(jnp.issubdtype(output.dtype, jnp.inexact))


def call_abstractly(function: Callable[..., Any], specs: Sequence[tuple[Shape, str, str]]) -> None:
    jax.eval_shape(function, *(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in specs))


def run_forward(function: Any, arrays: Any, differentiated: Any = (), mutated: Any = ()) -> Any:
    """Return the outputs, and a function from their cotangents to the gradients."""
    if not differentiated:
        return function(*arrays), None

    def call(*chosen: Any) -> Any:
        replaced = dict(zip(differentiated, chosen, strict=True))
        return function(*(replaced.get(index, x) for index, x in enumerate(arrays)))

    outputs, vjp = jax.vjp(call, *(arrays[index] for index in differentiated))

    def pull_back(cotangents: Any, retain_graph: bool = False) -> Any:
        pairs = zip(outputs, cotangents, strict=True)
        return list(
            vjp([np.zeros(y.shape, jax.dtypes.float0) if g is None else g for y, g in pairs])
        )

    return outputs, pull_back
