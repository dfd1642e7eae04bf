"""The expected result of a user's reference, for the library that its inputs belong to."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from opconform.backends.adapters.reference_call import ReferenceCall, raise_untraceable
from opconform.oracle.programs.chunking import Chunk, ChunkedExpectation
from opconform.oracle.programs.graph import Program
from opconform.oracle.programs.trees import flatten_tree, map_tree

_LIBRARIES = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "numpy": "numpy"}
"""The tracer for the arrays that each top-level module defines, in order of precedence."""


def trace_reference(call: ReferenceCall) -> Program:
    modules = {
        base.__module__.partition(".")[0]
        for leaf in (call.reference, *flatten_tree(call.inputs))
        if leaf is not call.reference or hasattr(leaf, "named_parameters")
        for base in type(leaf).__mro__
    }
    library = next((name for module, name in _LIBRARIES.items() if module in modules), None)
    if library is None:
        raise TypeError("inputs must contain a torch, JAX or NumPy array")
    program: Program = import_module(f"{__package__}.{library}.tracing").trace_call(call)
    # An unsupported op is an error only if an output depends on it.
    for node in program.find_ancestors(program.outputs):
        if getattr(node.function, "func", None) is raise_untraceable:
            node.function()
    return program


def compute_expectation(
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    differentiable: Sequence[Any] = (),
    cotangents: Sequence[Any] = (),
    mutated: Sequence[Any] = (),
    seed: int = 0,
) -> ChunkedExpectation:
    """Trace `reference(*inputs)`, and return its expected outputs with their tolerances.

    `differentiable` and `mutated` hold arrays from `inputs`, or parameters and buffers of
    `reference`. The expectation includes the gradient of each in the first, for `cotangents` (one
    array or None for each flattened output), and the final value of each in the second. No array
    is modified, and none may be until the last comparison.
    """
    call = ReferenceCall(reference, tuple(inputs), differentiable, cotangents, mutated)
    program = trace_reference(call)

    def trace_chunk(sliced_inputs: Sequence[int], chunk: Chunk) -> Program:
        sliced = [array for index, array in enumerate(arrays) if index in sliced_inputs]
        slices = {id(array): array[chunk] for array in sliced}
        inputs, variables = map_tree(
            lambda leaf: slices.get(id(leaf), leaf), (call.inputs, list(differentiable))
        )
        chunk_cotangents = [g if g is None or not g.ndim else g[chunk] for g in cotangents]
        return trace_reference(ReferenceCall(reference, inputs, variables, chunk_cotangents))

    arrays = call.list_arrays(program.library)
    return ChunkedExpectation(program, trace_chunk, seed)
