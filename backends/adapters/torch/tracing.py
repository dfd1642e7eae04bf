"""Traces a torch reference and its backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.backends.adapters.torch.library import LIBRARY
from opconform.backends.adapters.torch.recorder import Recorder
from opconform.oracle.programs.errors import UntraceableReferenceError
from opconform.oracle.programs.graph import Output, Program
from opconform.oracle.programs.results import Role
from opconform.oracle.programs.trees import flatten_tree, map_tree

_HOST_CONVERSIONS = (Tensor.numpy, Tensor.__array__, Tensor.tolist, Tensor.data_ptr)


def trace_call(call: ReferenceCall) -> Program:
    """Run `call` on contiguous tensors, and undo its writes to inputs, parameters and buffers."""
    program = Program(LIBRARY)
    recorder = Recorder(program)
    storages = recorder.storages
    differentiable = {id(tensor) for tensor in call.differentiable}
    leaves: dict[int, Tensor] = {}
    arguments: dict[int, Tensor] = {}

    def add_outputs(role: Role, results: Sequence[Any]) -> None:
        for index, result in enumerate(results):
            if isinstance(result, Tensor):
                value: int | None = storages.read(result)
                result = (
                    result.detach().clone() if storages.is_external(result) else result.detach()
                )
            elif isinstance(result, float) and result in recorder.extracted_scalars:
                value = storages.read(recorder.extracted_scalars[result])
            else:
                value = None
            program.outputs.append(Output(role, index, value, result))

    try:
        with torch.inference_mode(False), torch.set_grad_enabled(bool(differentiable)):
            for original in call.list_arrays(LIBRARY):
                tensor = leaves[id(original)] = original.detach().contiguous()
                program.inputs.append(storages.read(tensor))
                if id(original) in differentiable:
                    # Autograd refuses in-place writes to a leaf.
                    with recorder:
                        tensor = tensor.requires_grad_().clone()
                arguments[id(original)] = tensor
            inputs = map_tree(lambda leaf: arguments.get(id(leaf), leaf), call.inputs)
            variables = [leaves.get(id(tensor), tensor) for tensor in call.differentiable]
            for index, variable in enumerate(variables):
                if not variable.requires_grad:
                    raise ValueError(
                        f"differentiable[{index}] is neither an input nor a parameter that "
                        "requires a gradient"
                    )
            program.differentiable = [storages.read(tensor) for tensor in variables]
            with sdpa_kernel(SDPBackend.MATH), _HostConversionGuard(), recorder:
                outputs = flatten_tree(call.run(inputs))
            add_outputs("output", outputs)
            add_outputs("mutated", [arguments.get(id(tensor), tensor) for tensor in call.mutated])
            if variables:
                add_outputs("gradient", _compute_gradients(call, recorder, outputs, variables))
    finally:
        storages.restore_external_storages()
    program.tensor_cores = any(constant.is_cuda for constant in program.constants.values())
    return program


def _compute_gradients(
    call: ReferenceCall, recorder: Recorder, outputs: Sequence[Any], variables: Sequence[Tensor]
) -> Sequence[Tensor]:
    pairs = [
        (output, cotangent.detach().contiguous())
        for output, cotangent in call.pair_cotangents(outputs)
        if output.requires_grad
    ]
    if not pairs:
        return [torch.zeros_like(variable) for variable in variables]
    roots, cotangents = zip(*pairs, strict=True)
    recorder.program.inputs += map(recorder.storages.read, cotangents)
    with recorder, call.convert_exceptions():
        return torch.autograd.grad(roots, variables, cotangents, materialize_grads=True)


class _HostConversionGuard(TorchFunctionMode):
    """Refuses floats that leave torch: their rounding errors would be taken for exact values."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _HOST_CONVERSIONS and args[0].is_floating_point():
            reason = "it passes floating-point data to code outside torch"
            raise UntraceableReferenceError(f"Tensor.{func.__name__}", reason)
        return func(*args, **(kwargs or {}))
