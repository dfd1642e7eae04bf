"""The adapter that runs each call through `torch.compile`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo
import torch._inductor.compile_fx  # loaded once here, and not again by each child
import torch._inductor.cpu_vec_isa
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from opconform.backends.adapter import BatchCall, BatchFunction, Declaration
from opconform.backends.adapters.torch.adapter import TorchAdapter
from opconform.backends.adapters.torch.calls import compute_gradients


def _get_specialization_key(leaf: Any) -> Any:
    """Return the properties of an argument on which a compiled function is specialized."""
    if torch.is_tensor(leaf):
        return leaf.shape, leaf.stride(), leaf.storage_offset(), leaf.dtype, leaf.requires_grad
    return repr(leaf)


class CompileAdapter(TorchAdapter):
    def __init__(self, dialect: str, device: str = "cpu") -> None:
        super().__init__(dialect, device)
        # A pool of compiling processes would outlive a child that is killed.
        torch._inductor.config.compile_threads = 1
        self._cached: tuple[Any, Callable[..., Any]] | None = None
        self._initial_graph_count = 0
        self._eager_adapter = TorchAdapter(dialect, device)

    @staticmethod
    def initialize_compiler() -> None:
        """Do the work that precedes a process's first compilation, which children then inherit.

        It takes seconds. A matrix product needs no C++ compiler, and starts no thread at this size.
        """
        if torch.accelerator.is_available():  # compiling would initialize it, before a fork
            return
        torch._inductor.config.compile_threads = 1
        with suppress(Exception), torch._inductor.config.patch(fx_graph_cache=False):
            torch._inductor.codecache.CacheBase.get_system()
            torch._inductor.codecache.torch_key()
            torch._inductor.cpu_vec_isa.pick_vec_isa()
            torch.compile(lambda x: x @ x)(torch.ones(2, 2))

    def declare(self) -> Declaration:
        declaration = super().declare()
        templates = replace(
            declaration.phrases, around="torch.compile(lambda: {call}, dynamic=False)()"
        )
        # A compiled function has neither forward mode nor a differentiable backward pass.
        return replace(
            declaration,
            phrases=templates,
            paths=False,
            dtypes=tuple(dtype for dtype in declaration.dtypes if not dtype.is_float8),
            modes=(),
            compile_seconds=3,
            longest_compile=180,
            # A batch would bypass the `call` of a subclass.
            batched_compile_seconds=0.1 if type(self).call is CompileAdapter.call else 0,
        )

    def _get_eager_function(self, function: str) -> Callable[..., Any]:
        if function.startswith("."):
            return lambda first, *args, **kwargs: getattr(first, function[1:])(*args, **kwargs)
        return self.function(function)  # type: ignore[no-any-return]

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        leaves, structure = tree_flatten(
            (tuple(self._move_scalars_to_cpu(function, args)), dict(kwargs))
        )
        key = function, structure, list(map(_get_specialization_key, leaves))
        if not (self._cached and self._cached[0] == key):
            # Calls with one key are consecutive. Without a reset, Dynamo would reach its
            # recompilation limit and fall back to eager mode.
            torch.compiler.reset()
            self._initial_graph_count = self._get_graph_count()
            eager = self._get_eager_function(function)
            self._cached = key, torch.compile(lambda a, k: eager(*a, **k), dynamic=False)
        return self._cached[1](*tree_unflatten(leaves, structure))

    def can_batch(self, call: BatchCall) -> bool:
        """Raise if eager mode does. Dynamo cannot trace an `out=` that is strided or resized."""
        destinations = tree_leaves(call.kwargs.get("out", ()))
        shapes = [out.shape for out in destinations]
        call.run(self._eager_adapter)
        return all(
            out.is_contiguous() and out.shape == shape
            for out, shape in zip(destinations, shapes, strict=True)
        )

    def compile_batch(self, calls: Sequence[BatchCall]) -> BatchFunction:
        torch.compiler.reset()
        self._cached, self._initial_graph_count = None, self._get_graph_count()
        functions = [self._get_eager_function(call.function) for call in calls]

        # Without `fullgraph`, one graph break would leave the whole loop to eager mode.
        @torch.compile(dynamic=False, fullgraph=True)
        def run_forward(arguments: Sequence[Any]) -> list[Any]:
            return [
                functions[index](*args, **kwargs) for index, (args, kwargs) in enumerate(arguments)
            ]

        def run_calls(calls: Sequence[BatchCall]) -> Sequence[Any]:
            inputs = [x.requires_grad_() for call in calls for x in call.inputs]
            results = run_forward(
                [
                    (tuple(self._move_scalars_to_cpu(call.function, call.args)), call.kwargs)
                    for call in calls
                ]
            )
            if not inputs:
                return results
            # One backward pass serves all calls, since no two have an operand in common.
            pairs = list(zip(calls, results, strict=True))
            outputs = [y for call, result in pairs if call.inputs for y in tree_leaves(result)]
            cotangents = [g for call in calls for g in call.cotangents]
            gradients = iter(compute_gradients(lambda: outputs, inputs, cotangents))
            return [[next(gradients) for _ in call.inputs] or result for call, result in pairs]

        return run_calls

    def _get_graph_count(self) -> int:
        return torch._dynamo.utils.counters["stats"]["unique_graphs"]

    def fell_back(self) -> bool:
        """Return whether no part of the last call was compiled."""
        return self._get_graph_count() == self._initial_graph_count
