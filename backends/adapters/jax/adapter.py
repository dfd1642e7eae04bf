"""The adapter for JAX, on the CPU or a GPU."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_dir

from opconform.backends.adapter import BatchCall, BatchFunction, Declaration
from opconform.backends.adapters.array_api import NUMPY_ADAPTER, ModuleAdapter
from opconform.backends.adapters.jax import calls, differentiation
from opconform.oracle.dtypes import FLOAT8, DType
from opconform.oracle.modes import Mode
from opconform.oracle.traits import TENSOR_CORE_FLOAT8_BITS

_EXTRA_FUNCTIONS = {name: getattr(calls, name) for name in calls.__all__}
_EXTRA_FUNCTIONS["differentiate"] = differentiation.differentiate


def _get_arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]


def _replace_arrays(tree: Any, old_arrays: Sequence[Any], new_arrays: Sequence[Any]) -> Any:
    replacements = {id(old): new for old, new in zip(old_arrays, new_arrays, strict=True)}
    return jax.tree.map(lambda leaf: replacements.get(id(leaf), leaf), tree)


class JaxAdapter(ModuleAdapter):
    def __init__(self, dialect: str, platform: str = "cpu") -> None:
        super().__init__(jnp, dialect)
        # Otherwise the first worker takes most of a GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        cache_directory = os.environ.get(
            "JAX_COMPILATION_CACHE_DIR", user_cache_dir("opconform-jax")
        )
        settings = {
            "jax_enable_x64": True,
            "jax_compilation_cache_dir": cache_directory,
            "jax_persistent_cache_min_compile_time_secs": 0,
            **({"jax_platforms": "cpu"} if platform == "cpu" else {}),
        }
        for name, value in settings.items():
            jax.config.update(name, value)
        self.device = jax.devices(platform)[0]  # raises if there is none
        jax.config.update("jax_default_device", self.device)

    def declare(self) -> Declaration:
        declaration, on_cpu = super().declare(), self.device.platform == "cpu"
        imports = (
            "import jax\nimport jax.numpy as jnp\n\n"
            'jax.config.update("jax_enable_x64", True)\n'
            f'jax.config.update("jax_default_device", jax.devices("{self.device.platform}")[0])'
        )
        templates = replace(
            declaration.phrases,
            imports=imports,
            namespace="jnp",
            elements="np.ravel(array).tolist()",
            gradients="compute_gradients(lambda {inputs}: {call}, [{inputs}], [{cotangents}])",
            definitions={
                name: inspect.getsource(function) for name, function in _EXTRA_FUNCTIONS.items()
            },
        )
        if not on_cpu:
            traits = replace(declaration.traits, float8_accumulator_bits=TENSOR_CORE_FLOAT8_BITS)
            declaration = replace(declaration, traits=traits)
        return replace(
            declaration,
            device=str(self.device),
            dtypes=declaration.dtypes + FLOAT8,
            # XLA sets the CPU to flush subnormals. On a GPU it multiplies matrices in TF32.
            traits=replace(
                declaration.traits,
                flushes_subnormals=on_cpu,
                tf32=not on_cpu,
                transforms_convolutions=not on_cpu,
            ),
            phrases=templates,
            gradients=True,
            modes=tuple(Mode),
            missing_mode_pattern=differentiation.MISSING_MODE_PATTERN,
            compile_seconds=0.05 if on_cpu else 0.2,
            batched_compile_seconds=0.02,
            slow_start=not on_cpu,
        )

    def function(self, name: str) -> Any:
        if name.startswith("jax."):
            return attrgetter(name.removeprefix("jax."))(jax)
        return _EXTRA_FUNCTIONS.get(name) or super().function(name)

    def from_numpy(self, vector: NDArray[Any], dtype: DType) -> Any:
        return jax.device_put(vector, self.device)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if isinstance(array, jax.Array) and array.devices() != {self.device}:
            raise RuntimeError(f"the result is on {array.devices()}, and not on {self.device}")
        return np.asarray(array)

    def view(self, array: Any, step: str, argument: Any) -> Any:
        """Apply `step` in NumPy: JAX has no views, and would compile each step."""
        values = np.array(array) if step == "setitem" else np.asarray(array)
        return jax.device_put(
            np.array(NUMPY_ADAPTER.view(values, step, argument), order="C"), self.device
        )

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        call = self._bind_call(function, args, kwargs, inputs)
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
        call = self._bind_call(function, args, kwargs, inputs)
        return list(differentiation.differentiate(mode, call, inputs, seeds))

    def can_batch(self, call: BatchCall) -> bool:
        """Raise if `call` cannot be traced, as when the shape of its result depends on values."""
        jax.eval_shape(self._make_batch_function([call]), _get_arrays([call]))
        return True

    def compile_batch(self, calls: Sequence[BatchCall]) -> BatchFunction:
        compiled = jax.jit(self._make_batch_function(calls))
        return lambda calls: compiled(_get_arrays(calls))

    def _make_batch_function(self, calls: Sequence[BatchCall]) -> Callable[[Any], list[Any]]:
        """Return `calls` as a function of their arrays. All other arguments are constants."""

        def run_calls(arrays: Sequence[Any]) -> list[Any]:
            traced_calls = _replace_arrays(calls, _get_arrays(calls), arrays)
            return [call.run(self) for call in traced_calls]

        return run_calls

    def _bind_call(
        self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        """Return the call as a function of `inputs`, which are among its arguments."""

        def call(*xs: Any) -> Any:
            return self.call(function, *_replace_arrays((args, kwargs), inputs, xs))

        return call
