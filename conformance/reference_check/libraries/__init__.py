"""What a kernel check needs from an array library. Each library implements it as a module.

A repro script quotes the source of the functions that it calls. So those use no name but their
library's.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.tensors.array import Shape

Pullback = Callable[..., list[Any]]
"""Maps one cotangent or None for each output to one gradient or None for each chosen input."""


class ArrayLibrary(Protocol):
    NAME: str

    def get_version(self) -> str: ...
    def configure_device(self, device: str) -> None: ...
    def get_device(self, array: Any) -> str: ...
    def get_dtype_name(self, array: Any) -> str: ...
    def get_strides(self, array: Any) -> Shape: ...
    def measure_memory(self, device: str) -> int: ...
    def to_numpy(self, array: Any) -> NDArray[Any]: ...
    def make_array(
        self, shape: Shape, dtype: str, device: str, seed: int, **recipe: Any
    ) -> Any: ...
    def make_literal(self, elements: Any, shape: Shape, dtype: str, device: str) -> Any: ...
    def copy_array(self, array: Any, shape: Shape | None = None) -> Any: ...
    def fill_storage(self, values: Any, size: int, offset: int, strides: Shape) -> Any: ...
    def view_storage(self, storage: Any, shape: Shape, offset: int, strides: Shape) -> Any: ...
    def overwrite_array(self, target: Any, source: Any) -> None: ...
    def repeat_rows(self, array: Any, count: int) -> Any: ...
    def have_same_bits(self, first: Any, second: Any) -> bool: ...
    def share_memory(self, first: Any, second: Any) -> bool: ...
    def poison_allocations(self) -> AbstractContextManager[None]: ...
    def synchronize_device(self, device: str, arrays: Sequence[Any]) -> None: ...
    def is_differentiable(self, output: Any) -> bool: ...
    def call_abstractly(
        self, function: Callable[..., Any], specs: Sequence[tuple[Shape, str, str]]
    ) -> None: ...
    def run_forward(
        self,
        function: Callable[..., list[Any]],
        arrays: Sequence[Any],
        differentiated: Sequence[int] = (),
        mutated: Sequence[int] = (),
    ) -> tuple[list[Any], Pullback]: ...


def find_library_name(value: Any) -> str | None:
    """Return the library whose array `value` is, without importing any."""
    for name, class_name in (("torch", "Tensor"), ("jax", "Array")):
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], class_name)):
            return name
    return "numpy" if isinstance(value, np.ndarray) else None


def import_library(name: str) -> ArrayLibrary:
    return cast(ArrayLibrary, import_module(f"{__name__}.{name}"))


def import_derivatives(name: str) -> Any:
    """Return the module that differentiates the functions of library `name`: torch or JAX."""
    return import_module(f"{__name__}.{name}_derivatives")
