"""The adapter for PyTorch, on any device."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes  # noqa: F401  (imported once by the server, and not by each child)
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_map

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.adapters.torch import calls, differentiation
from opconform.backends.repro_templates import ReproTemplates
from opconform.oracle.dtypes import (
    ALL,
    FLOAT8,
    DType,
    DTypes,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float32,
)
from opconform.oracle.modes import Mode
from opconform.oracle.traits import TENSOR_CORE_FLOAT8_BITS, Traits

_NUMPY_MAX_RANK = 64
_FIRST_SATURATING_RELEASE = "2.13.dev0"
"""Before it, a cast that overflows float8_e4m3fn gives NaN."""
_EXTENSION_DTYPES = {
    getattr(torch, dtype.name): dtype for dtype in ALL + FLOAT8 if dtype.is_extension
}
"""torch exchanges these with NumPy only as integers of the same width."""
_MISSING_KERNEL_PATTERN = (
    r"^NotImplementedError: "
    r"(\"\w+\" not implemented for '|Could not run '|The operator '[\w:.]+' is not currently)"
)
"""The dialect lists the CPU's dtypes and ops. CUDA, for one, has no integer matrix product."""
_VIEW_METHODS = {
    "reshape": "view",
    "permute_dims": "permute",
    "flip": "flip",
    "broadcast_to": "expand",
}
_EXTRA_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    name: getattr(module, name) for module in (calls, differentiation) for name in module.__all__
}


def _matmul_uses_tf32() -> bool:
    """Whether CUDA may multiply float32 matrices in TF32.

    `fp32_precision`, from torch 2.9, also reflects the older settings, whose getters raise once it
    has been set.
    """
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


class TorchAdapter(ModuleAdapter):
    def __init__(self, dialect: str, device: str = "cpu") -> None:
        super().__init__(torch, dialect)
        # Raises if the device is absent, and initializes it before any call is timed.
        self.device = torch.ones(1, device=device).device
        torch.ones(1, device=self.device).cpu()  # "meta" has no values to compare
        self.is_accelerator = self.device.type != "cpu"
        if self.is_accelerator:
            torch.set_default_device(self.device)  # for the creation ops
        if self.device.type == "cuda":
            calls.enable_full_precision()

    def declare(self) -> Declaration:
        imports = "import torch"
        if self.is_accelerator:
            imports += f'\n\ntorch.set_default_device("{self.device}")'
        if self.device.type == "cuda":
            imports += f"\n\n\n{inspect.getsource(calls.enable_full_precision)}"
            imports += "\n\nenable_full_precision()"
        steps = {
            step: f"{{array}}.{method}({{argument}})" for step, method in _VIEW_METHODS.items()
        }
        templates = ReproTemplates(
            imports=imports,
            namespace="torch",
            elements="array.reshape(-1).tolist()",
            steps={**steps, "copy": "{array}.contiguous()"},
            gradients="compute_gradients(lambda: {call}, [{inputs}], [{cotangents}])",
            path="count_single_tensor_ops(lambda: {call})",
            definitions={
                name: inspect.getsource(function) for name, function in _EXTRA_FUNCTIONS.items()
            },
        )
        tf32 = self.device.type == "cuda" and _matmul_uses_tf32()
        # On a GPU, cuDNN may choose a Winograd or FFT algorithm.
        traits = Traits(
            default_floating=float32, tf32=tf32, transforms_convolutions=self.is_accelerator
        )
        if self.device.type == "cuda":
            traits = replace(traits, float8_accumulator_bits=TENSOR_CORE_FLOAT8_BITS)
        if torch.__version__ < _FIRST_SATURATING_RELEASE:  # it compares as a version
            traits = replace(traits, saturates_float8=False)
        version, dtypes = (
            torch.__version__.partition("+")[0],
            tuple(filter(self._supports_dtype, ALL + FLOAT8)),
        )
        return Declaration(
            version,
            str(self.device),
            self.dialect,
            dtypes,
            traits,
            templates,
            gradients=True,
            modes=tuple(Mode),
            missing_mode_pattern=differentiation.MISSING_MODE_PATTERN,
            paths=self.is_accelerator,  # on the CPU, foreach ops always loop over the tensors
            slow_start=self.is_accelerator,
            # CUDA compiles some kernels when they are first used.
            missing_kernel_pattern=_MISSING_KERNEL_PATTERN if self.is_accelerator else "",
            longest_compile=60 if self.is_accelerator else 0,
        )

    def _supports_dtype(self, dtype: DType) -> bool:
        """Some devices lack float64, and raise for it."""
        with suppress(TypeError, RuntimeError):
            return torch.empty(1, dtype=self.dtype(dtype), device=self.device) is not None
        return False

    def dtypes(self, function: str) -> DTypes:
        if function == "scaled_mm" and self.is_accelerator:
            return ALL + tuple(filter(self._can_multiply, FLOAT8))
        return super().dtypes(function)

    def _can_multiply(self, dtype: DType) -> bool:
        """Each generation of GPU multiplies only some of the float8 formats, or none."""
        partner = float8_e4m3fn if dtype.has_negative_zero else float8_e4m3fnuz
        with suppress(TypeError, RuntimeError, ValueError):
            x1, x2 = (torch.zeros(16, 16, dtype=self.dtype(d)) for d in (dtype, partner))
            scale = torch.ones(())
            return calls.scaled_mm(x1, x2, scale, scale, out_dtype=torch.bfloat16) is not None
        return False

    def function(self, name: str) -> Any:
        return _EXTRA_FUNCTIONS.get(name) or super().function(name)

    def from_numpy(self, vector: NDArray[Any], dtype: DType) -> Any:
        # `out=` can resize only memory that torch allocated, so the vector is copied.
        bits = vector.view(f"int{dtype.bits}") if dtype.is_extension else vector
        return torch.from_numpy(bits).to(self.device, copy=True).view(self.dtype(dtype))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if array.device != self.device:
            raise RuntimeError(f"the result is on {array.device}, and not on {self.device}")
        if array.ndim > _NUMPY_MAX_RANK:
            array = array.reshape(-1)
        if dtype := _EXTENSION_DTYPES.get(array.dtype):
            bits = array.view(getattr(torch, f"int{dtype.bits}"))
            return np.asarray(bits.numpy(force=True).view(dtype.numpy))
        return np.asarray(array.numpy(force=True))

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.stride())

    def view(self, array: Any, step: str, argument: Any) -> Any:
        if step in _VIEW_METHODS:
            return getattr(array, _VIEW_METHODS[step])(argument)
        return array.contiguous() if step == "copy" else super().view(array, step, argument)

    def _move_scalars_to_cpu(self, function: str, args: Sequence[Any]) -> Sequence[Any]:
        """Move the tensor of scalars of `_foreach_addc*` to the CPU, as torch requires."""
        has_scalars = function.startswith("_foreach_addc") and torch.is_tensor(args[-1])
        return [*args[:-1], args[-1].cpu()] if has_scalars else args

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return super().call(function, self._move_scalars_to_cpu(function, args), kwargs)

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        call = partial(self.call, function, args, kwargs)
        return list(calls.compute_gradients(call, inputs, cotangents))

    def differentiate(
        self,
        mode: Mode,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        seeds: Sequence[Sequence[Any]],
    ) -> Sequence[Any]:
        def call(*xs: Any) -> Any:
            duals = {id(old): new for old, new in zip(inputs, xs, strict=True)}
            return self.call(function, *tree_map(lambda x: duals.get(id(x), x), (args, kwargs)))

        return list(differentiation.differentiate(mode, call, inputs, seeds))

    def path(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        return calls.count_single_tensor_ops(partial(self.call, function, args, kwargs))
