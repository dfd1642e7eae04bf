"""A small array library on NumPy or CuPy, and the example of a complete adapter.

A kernel takes the array module as its first argument, and returns its result together with a
hand-written pullback, which maps a cotangent to a gradient for each operand. It has no code in
common with the oracle.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.builtin import foreach, layers, pointwise, reductions
from opconform.backends.repro_templates import ReproTemplates, make_library_templates
from opconform.oracle.dtypes import DTypes, bool_, float32, float64, int8, int64
from opconform.oracle.traits import Traits

_FLOATS: DTypes = (float32, float64)
_DTYPES: DTypes = (*_FLOATS, int8, int64, bool_)
_INTEGER_FUNCTIONS = (
    "sum",
    "max",
    "min",
    "argmax",
    "argmin",
    "any",
    "all",
    "count_nonzero",
    "where",
)


def _build_kernels() -> dict[str, Callable[..., Any]]:
    """Return all kernels by function name."""
    kernels = {**pointwise.KERNELS, **reductions.KERNELS, **layers.KERNELS}
    for name, kernel in foreach.get_element_kernels(kernels).items():
        kernels[name] = partial(foreach.apply_to_lists, kernel)
    return kernels


class BuiltinAdapter(ModuleAdapter):
    """The adapter of the builtin library. `xp` is NumPy or CuPy."""

    def __init__(self, dialect: str = "reference", xp: Any = np) -> None:
        super().__init__(xp, dialect)
        self.kernels = _build_kernels()

    def declare(self) -> Declaration:
        on_gpu = self.xp is not np
        device = f"cuda:{self.xp.cuda.Device().id}" if on_gpu else "cpu"
        traits = Traits(flushes_subnormals=on_gpu and (float32,), max_rank=16 if on_gpu else 32)
        return Declaration(
            version("opconform"),
            device,
            self.dialect,
            _DTYPES,
            traits,
            self.phrases(),
            gradients=True,
            paths=True,
            longest_compile=60 if on_gpu else 0,
            slow_start=on_gpu,
        )

    def phrases(self) -> ReproTemplates:
        if self.xp is np:
            return make_library_templates(
                f"from {__name__} import BuiltinAdapter", "BuiltinAdapter()"
            )
        imports = f"import cupy as cp\nfrom {__name__} import BuiltinAdapter"
        return make_library_templates(imports, "BuiltinAdapter(xp=cp)", "cp")

    def dtypes(self, function: str) -> DTypes:
        if function not in self.kernels:
            return ()
        return _DTYPES if function in _INTEGER_FUNCTIONS else _FLOATS

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array if self.xp is np else array.get())

    def strides(self, array: Any) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]

    def view(self, array: Any, step: str, argument: Any) -> Any:
        return (
            array.transpose(argument)
            if step == "permute_dims"
            else super().view(array, step, argument)
        )

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        options = dict(kwargs)
        out = args[0] if function.endswith("_") else options.pop("out", None)
        result, _ = self.kernels[function.removesuffix("_")](self.xp, *args, **options)
        if out is None:
            return result
        for destination, output in zip(_to_sequence(out), _to_sequence(result), strict=True):
            if destination.shape != output.shape:
                raise ValueError(
                    f"out must have the result's shape {output.shape}, got {destination.shape}"
                )
            self.xp.copyto(destination, output, casting="same_kind")
        return out

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        _, pullback = self.kernels[function](self.xp, *args, **kwargs)
        gradients = {
            id(operand): gradient
            for pair in zip(args, pullback(*cotangents), strict=True)
            for operand, gradient in zip(*map(_to_sequence, pair), strict=False)
        }
        return [self.xp.asarray(gradients[id(x)].real).astype(x.dtype) for x in inputs]

    def path(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        before = foreach.launches["fused"]
        self.call(function, args, kwargs)
        return (
            "one fused kernel" if foreach.launches["fused"] > before else "a kernel for each array"
        )


def _to_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]
