"""A kernel, its reference and their example inputs, as functions of a flat list of operands."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.conformance.reference_check.libraries import (
    find_library_name,
    import_derivatives,
    import_library,
)
from opconform.oracle.programs.trees import list_leaves, map_leaves
from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.operands import Domain, OperandSpec, infer_domain, resolve_mutates

_MAX_SAMPLE_SIZE = 1 << 20
_MAX_VARIED_STATE_SIZE = 1 << 20
"""Larger parameters keep their values, because generating them would dominate each call."""
_TABLE_NAME = re.compile(r"(?<![a-z])(cos|sin|mask|freqs?|targets?|labels?)(?![a-z])")


@dataclass(frozen=True)
class Arguments:
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]


class _Expression(str):
    def __repr__(self) -> str:
        return str(self)


def split_arguments(example_inputs: Any) -> Arguments:
    """A tuple or list has positional arguments, and a dict has keyword arguments."""
    if isinstance(example_inputs, Mapping):
        return Arguments((), dict(example_inputs))
    is_sequence = isinstance(example_inputs, tuple | list)
    return Arguments(tuple(example_inputs) if is_sequence else (example_inputs,), {})


def find_example_library(example_inputs: Any) -> str:
    names = {find_library_name(leaf) for _, leaf in list_leaves(example_inputs)} - {None}
    if len(names) != 1:
        found = " and ".join(sorted(map(str, names))) or "no array"
        raise TypeError(
            f"example_inputs must have arrays of one library (torch, JAX or NumPy), got {found}"
        )
    return str(names.pop())


def is_module(function: Any) -> bool:
    return "torch" in sys.modules and isinstance(function, sys.modules["torch"].nn.Module)


def _list_state(function: Any) -> dict[str, Any]:
    """Return a module's parameters and buffers by name, or nothing for a function."""
    if not is_module(function):
        return {}
    return {**dict(function.named_parameters()), **dict(function.named_buffers())}


def _list_parameter_names(function: Any, count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):
        signature = inspect.signature(function.forward if is_module(function) else function)
        parameters = signature.parameters.values()
        names = [
            parameter.name
            for parameter in parameters
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
    return [*names, *(f"input{index}" for index in range(len(names), count))][:count]


class Problem:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        example_inputs: Any,
        *,
        gradients: bool = False,
        mutates: Collection[int | str] = (),
        mode: str | None = None,
        device: str | None = None,
        sample_inputs: Any = None,
        load_inputs: Callable[[], Any] | None = None,
    ) -> None:
        """With `load_inputs`, `example_inputs` has only the shapes and dtypes of a large example.

        `load_inputs` then builds it on `device`, and `sample_inputs` has values like its own. With
        `mode`, the bound kernel and reference return their derivatives in that mode.
        """
        self.kernel, self.reference = kernel, reference
        self.library = import_library(find_example_library(example_inputs))
        self._arguments, self._load_inputs = split_arguments(example_inputs), load_inputs
        self._argument_names = _list_parameter_names(reference, len(self._arguments.positional))
        leaves = self._list_named_leaves(self._arguments)
        inputs = {name: leaf for name, leaf in leaves if find_library_name(leaf)}
        self.integers = {name: leaf for name, leaf in leaves if type(leaf) is int and leaf > 1}
        self.input_names = list(inputs)
        self.mode = mode
        self._match_state(gradients or bool(mode))
        self.examples = [*inputs.values(), *self._reference_state.values()]
        self.devices = [device or self.library.get_device(array) for array in self.examples]
        self.device = max(self.devices, key=lambda name: name != "cpu")
        self._sample_arrays = [*self._list_arrays(sample_inputs), *self.examples[len(inputs) :]]
        if sample_inputs is None:
            self._sample_arrays = self.examples
        self._gradients, self._mutable_names = gradients, self._resolve_mutates(mutates)

    def _list_named_leaves(self, arguments: Arguments) -> list[tuple[str, Any]]:
        named = [*zip(self._argument_names, arguments.positional, strict=True)]
        named += arguments.keywords.items()
        return [leaf for name, value in named for leaf in list_leaves(value, name)]

    def _list_arrays(self, inputs: Any) -> list[Any]:
        leaves = self._list_named_leaves(split_arguments(inputs)) if inputs is not None else []
        return [leaf for _, leaf in leaves if find_library_name(leaf)]

    def _resolve_mutates(self, mutates: Collection[int | str]) -> set[str]:
        """Return the paths of the arrays in the arguments that `mutates` names."""
        arguments = dict(zip(self._argument_names, self._arguments.positional, strict=True))
        arguments |= self._arguments.keywords
        paths = {
            name: {path for path, leaf in list_leaves(value, name) if find_library_name(leaf)}
            for name, value in arguments.items()
        }
        names = resolve_mutates(mutates, list(paths), [name for name in paths if paths[name]])
        return {path for name in names for path in paths[name]}

    def _match_state(self, gradients: bool) -> None:
        """Pair the parameters and buffers of two modules that are equal, by name or in order."""
        reference_state, unmatched = _list_state(self.reference), _list_state(self.kernel)
        self.module_element_count = sum(prod(tensor.shape) for tensor in reference_state.values())
        pairs, self.state_notes = {}, []
        for name, tensor in reference_state.items():
            for kernel_name in sorted(unmatched, key=lambda candidate: candidate != name):
                other = unmatched[kernel_name]
                if other.shape == tensor.shape and self.library.have_same_bits(other, tensor):
                    pairs[name] = kernel_name
                    del unmatched[kernel_name]
                    break
        has_hidden_state = is_module(self.kernel) and any(
            find_library_name(leaf)
            for module in self.kernel.modules()  # type: ignore[attr-defined]
            for name, value in vars(module).items()
            for _, leaf in list_leaves(
                value if not name.startswith(("_parameters", "_buffers")) else None
            )
        )
        missing = [name for name in reference_state if name not in pairs]
        self._varies_state = not (missing or unmatched or has_hidden_state)
        if missing and is_module(self.kernel):
            self.state_notes.append(
                f"the kernel has no parameter or buffer equal to the reference's "
                f"{', '.join(missing)}, so each module keeps its own values"
            )
        if sum(prod(reference_state[name].shape) for name in pairs) > _MAX_VARIED_STATE_SIZE:
            self._varies_state = False
            if not gradients:
                pairs = {
                    n: kernel_name
                    for n, kernel_name in pairs.items()
                    if not reference_state[n].requires_grad
                }
        self._reference_state = {name: reference_state[name] for name in pairs}
        self.kernel_state_names = list(pairs.values())

    def _take_sample(self, array: Any) -> NDArray[Any]:
        """Return a leading block of `array`, of about `_MAX_SAMPLE_SIZE` elements at most."""
        for axis in range(array.ndim):
            extent = max(1, array.shape[axis] * _MAX_SAMPLE_SIZE // max(prod(array.shape), 1))
            if extent < array.shape[axis]:
                array = array[(*[slice(None)] * axis, slice(extent))]
        sample = self.library.to_numpy(array)
        return sample.real if sample.dtype.kind == "c" else sample

    @cached_property
    def _samples(self) -> list[NDArray[Any]]:
        return [self._take_sample(array) for array in self._sample_arrays]

    @cached_property
    def _is_marked(self) -> bool:
        """Whether the example chooses the differentiable inputs with `requires_grad`."""
        return any(
            getattr(array, "requires_grad", False) and type(array).__name__ != "Parameter"
            for array in self.examples[: len(self.input_names)]
        )

    def _is_variable(self, index: int) -> bool:
        """Whether derivatives are taken with respect to operand `index`."""
        array, is_state = self.examples[index], index >= len(self.input_names)
        dtype = self.library.get_dtype_name(array)
        is_chosen = array.requires_grad if is_state or self._is_marked else True
        return ("float" in dtype or "complex" in dtype) and bool(is_chosen)

    @cached_property
    def variable_indices(self) -> list[int]:
        """The operands that are differentiated in `mode`."""
        indices = filter(self._is_variable, range(len(self.examples)))
        return [index for index in indices if index not in self.optional_gradients]

    @cached_property
    def operands(self) -> list[OperandSpec]:
        names = [*self.input_names, *(f"self.{name}" for name in self._reference_state)]
        operands = []
        for index, (name, array) in enumerate(zip(names, self.examples, strict=True)):
            dtype, is_state = self.library.get_dtype_name(array), index >= len(self.input_names)
            is_buffer = is_state and not array.requires_grad
            is_constant = is_buffer or (is_state and not self._varies_state)
            operands.append(
                OperandSpec(
                    name,
                    dtype,
                    tuple(array.shape),
                    Domain() if is_constant else infer_domain(self._samples[index]),
                    is_state=is_state,
                    is_constant=is_constant,
                    is_mutable=name in self._mutable_names or is_buffer,
                    is_differentiable=self._gradients and self._is_variable(index),
                )
            )
        return operands

    @cached_property
    def optional_gradients(self) -> set[int]:
        """The masks, targets and rotation tables, for which a kernel need return no gradient."""
        indices = range(0 if self._is_marked else len(self.input_names))
        return {index for index in indices if index and self._is_table(index)}

    def _is_table(self, index: int) -> bool:
        """Whether operand `index` looks like a mask, a target or a rotation table."""
        operand, sample = self.operands[index], self._samples[index]
        domain = operand.domain
        return (
            domain.kind == "choices"
            or domain.sentinel is not None
            or domain.structure.endswith("probabilities")
            or bool(_TABLE_NAME.search(operand.name))
            or any(
                other.shape == sample.shape and np.allclose(other**2 + sample**2, 1, atol=0.02)
                for other in self._samples
            )
        )

    def load_example(self, index: int) -> Any:
        if self._load_inputs and index < len(self.input_names):
            self.examples[: len(self.input_names)] = self._list_arrays(self._load_inputs())
            self._load_inputs = None
        return self.examples[index]

    def _build_arguments(self, arrays: Sequence[Any], shapes: Sequence[Shape]) -> Arguments:
        """`shapes` is as in `KernelCall`: it ends with (value,) for each integer argument."""
        integers = [value for (value,) in shapes[len(self.examples) :]]
        replacements = dict(zip(self.input_names, arrays, strict=False))
        replacements |= dict(zip(self.integers, integers, strict=True))
        pairs = zip(self._argument_names, self._arguments.positional, strict=True)
        return Arguments(
            tuple(map_leaves(replacements.get, value, name) for name, value in pairs),
            {n: map_leaves(replacements.get, v, n) for n, v in self._arguments.keywords.items()},
        )

    def format_arguments(self, shapes: Sequence[Shape]) -> tuple[str, str]:
        """Return the source of the positional and keyword arguments."""
        arrays = [_Expression(f"arrays[{index}]") for index in range(len(self.input_names))]
        arguments = self._build_arguments(arrays, shapes)
        return repr(arguments.positional), repr(arguments.keywords)

    def _call_function(self, is_kernel: bool, shapes: Sequence[Shape], *arrays: Any) -> Any:
        function = self.kernel if is_kernel else self.reference
        arguments = self._build_arguments(arrays, shapes)
        if not self._reference_state:
            return function(*arguments.positional, **arguments.keywords)
        names = self.kernel_state_names if is_kernel else self._reference_state
        state = dict(zip(names, arrays[len(self.input_names) :], strict=True))
        call_module = sys.modules["torch"].func.functional_call
        return call_module(function, state, arguments.positional, arguments.keywords)

    def _bind_function(self, function: Callable[..., Any]) -> "FlatFunction":
        if not self.mode:
            return FlatFunction(function)
        compute = partial(import_derivatives(self.library.NAME).compute_derivatives, self.mode)
        return FlatFunction(lambda *arrays: compute(function, arrays, self.variable_indices))

    def bind_kernel(self, shapes: Sequence[Shape]) -> "FlatFunction":
        return self._bind_function(partial(self._call_function, True, shapes))

    def bind_reference(self, shapes: Sequence[Shape]) -> "FlatFunction":
        return self._bind_function(partial(self._call_function, False, shapes))


class FlatFunction:
    """Returns the leaves of a function's result, and keeps their paths."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.output_paths: list[str] = []

    def __call__(self, *arrays: Any) -> list[Any]:
        leaves = list_leaves(self._function(*arrays))
        self.output_paths = [path for path, _ in leaves]
        return [leaf for _, leaf in leaves]
