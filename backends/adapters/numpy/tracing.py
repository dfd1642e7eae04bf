"""Records the NumPy functions that a reference calls, as a program."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opconform.backends.adapters.numpy.error_rules import CHAINS, DECOMPOSITIONS, EXPONENTS, RULES
from opconform.backends.adapters.reference_call import ReferenceCall, raise_untraceable
from opconform.oracle.programs import rules
from opconform.oracle.programs.errors import RandomReferenceError, UntraceableReferenceError
from opconform.oracle.programs.graph import Kind, Output, Program, Rule, Value
from opconform.oracle.programs.numpy_library import LIBRARY, widen_dtype
from opconform.oracle.programs.results import Role
from opconform.oracle.programs.trees import flatten_tree, map_tree

_FACTORIES = ("zeros", "ones", "empty", "full")
_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")
_RANDOM_FUNCTIONS = ("default_rng", "RandomState", *np.random.mtrand.__all__)  # type: ignore[attr-defined,unused-ignore]
_LIBRARY_MODULES = ("numpy.", "scipy.", "opconform.")


@dataclass
class _Storage:
    """The value of an array that its views share."""

    program: Program
    value: int


class TracedArray(NDArrayOperatorsMixin):
    """A NumPy array, which is `view` applied to the current value of `storage`."""

    def __init__(
        self, native: Any, storage: _Storage, view: Callable[[Any], Any] | None = None
    ) -> None:
        self.native, self.storage, self.view = native, storage, view
        self._last_read: tuple[int, int] | None = None
        """The value of the storage and of this view, when this view was last read."""

    def read_value(self) -> int:
        """Return the index of the program value that this array holds now."""
        program, base = self.storage.program, self.storage.value
        if self.view is None:
            return base
        if self._last_read is None or self._last_read[0] != base:
            rule = rules.VIEW if self.size == program.values[base].size else rules.EXACT
            (value,) = program.add_node(
                "view", rule, self.view, [base], [_describe_array(self.native)]
            )
            self._last_read = base, value
        return self._last_read[1]

    def __setitem__(self, key: Any, source: Any) -> None:
        program, key = self.storage.program, _unwrap_arrays(key)
        update = _wrap_array(program, source).astype(self.dtype, copy=False)
        operands = [self.storage.value, update.read_value()]
        self.native[key] = update.native
        base = program.values[self.storage.value]
        offsets = np.arange(base.size).reshape(base.shape)
        offsets = (offsets if self.view is None else self.view(offsets))[key]
        (self.storage.value,) = program.add_node(
            "setitem", rules.EXACT, partial(_assign_elements, offsets), operands, [base]
        )

    def __getitem__(self, key: Any) -> Any:
        # Noise must not change the shape, so a mask is fixed.
        key = map_tree(lambda k: _unwrap_arrays(k) if LIBRARY.get_dtype(k) == "bool" else k, key)
        return _record_call("getitem", operator.getitem, (self, key), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at":
            raise UntraceableReferenceError(f"numpy.{ufunc.__name__}.at")
        name = ufunc.__name__ if method in ("__call__", "outer") else f"{ufunc.__name__}.{method}"
        return _record_call(name, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name.removesuffix("_like") in _FACTORIES:
            return _wrap_array(self.storage.program, function(*_unwrap_arrays(args), **kwargs))
        if name == "astype":
            return self.astype(*args[1:], **kwargs)
        return _record_call(name, function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self.native, name)
        if name in ("T", "mT", "real", "imag"):
            return getattr(np, {"T": "transpose", "mT": "matrix_transpose"}.get(name, name))(self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("item", "tolist"):
            return getattr(self._export_native(f"ndarray.{name}"), name)
        if name not in (*RULES, *DECOMPOSITIONS, *CHAINS, "conj", "nonzero") or name == "sort":
            raise UntraceableReferenceError(f"ndarray.{name}")
        return partial(getattr(np, name), self)

    def astype(self, dtype: Any, *args: Any, copy: bool = True, **kwargs: Any) -> "TracedArray":
        if not copy and np.can_cast(self.dtype, dtype, "no"):
            return self
        native, program = self.native.astype(dtype), self.storage.program
        rule = rules.CAST if _describe_array(native).floating else rules.DECISION
        function = operator.methodcaller("astype", widen_dtype(dtype))
        (value,) = program.add_node(
            "astype", rule, function, [self.read_value()], [_describe_array(native)]
        )
        return TracedArray(native, _Storage(program, value))

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return np.copy(np.ravel(self))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __len__(self) -> int:
        return len(self.native)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.native)

    def __int__(self) -> int:
        return int(self.native)

    def __index__(self) -> int:
        return operator.index(self.native)

    def __float__(self) -> float:
        return float(self._export_native("float()"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._export_native("__array__"), dtype)

    def _export_native(self, op: str) -> Any:
        """Return the NumPy array for the untraced `op`. Raise if it holds computed floats."""
        if (
            _describe_array(self.native).floating
            and self.storage.value not in self.storage.program.constants
        ):
            raise UntraceableReferenceError(op, "it passes computed floats to untraced code")
        return self.native


def trace_call(call: ReferenceCall) -> Program:
    if call.differentiable:
        raise ValueError("a NumPy reference has no gradients: use a torch or JAX reference")
    program = Program(LIBRARY)
    arguments: dict[int, TracedArray] = {}
    for array in call.list_arrays(LIBRARY):
        program.inputs.append(program.add_constant(array))
        arguments[id(array)] = TracedArray(array.copy(), _Storage(program, program.inputs[-1]))
    inputs = map_tree(lambda leaf: arguments.get(id(leaf), leaf), call.inputs)
    with _trace_creation_functions(program), np.errstate(all="ignore"):
        outputs = flatten_tree(call.run(inputs))
    groups: dict[Role, Sequence[Any]] = {
        "output": outputs,
        "mutated": [arguments[id(array)] for array in call.mutated],
    }
    for role, results in groups.items():
        for index, result in enumerate(results):
            is_array = isinstance(result, TracedArray | np.ndarray | np.generic)
            value = _wrap_array(program, result).read_value() if is_array else None
            program.outputs.append(Output(role, index, value, _unwrap_arrays(result)))
    return program


@contextmanager
def _trace_creation_functions(program: Program) -> Iterator[None]:
    """Replace the functions that NumPy's dispatch protocols do not cover, for the user's code."""

    def create_array(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if f"{sys._getframe(1).f_globals.get('__name__')}.".startswith(_LIBRARY_MODULES):
            return function(*args, **kwargs)
        if name in _RANDOM_FUNCTIONS:
            raise RandomReferenceError(f"numpy.random.{name}")
        if name in _FACTORIES:
            return _wrap_array(program, function(*args, **kwargs))
        if not any(isinstance(leaf, TracedArray) for leaf in flatten_tree(args[:1])):
            return function(*args, **kwargs)
        dtype = function(*_unwrap_arrays(args), **kwargs).dtype
        return _stack_nested(program, args[0]).astype(dtype, copy=name == "array")

    with ExitStack() as stack:
        for module, names in ((np, _FACTORIES + _CONVERSIONS), (np.random, _RANDOM_FUNCTIONS)):
            for name in dict.fromkeys(names):
                replacement = partial(create_array, name, getattr(module, name))
                stack.enter_context(patch.object(module, name, replacement))
        yield


def _stack_nested(program: Program, tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return np.stack([_stack_nested(program, child) for child in tree])
    return _wrap_array(program, tree)


def _describe_array(array: Any) -> Value:
    return Value(array.shape, array.dtype.name)


def _unwrap_arrays(tree: Any) -> Any:
    return map_tree(lambda leaf: leaf.native if isinstance(leaf, TracedArray) else leaf, tree)


def _wrap_array(program: Program, array: Any) -> TracedArray:
    if isinstance(array, TracedArray):
        return array
    return TracedArray(np.array(array), _Storage(program, program.add_constant(np.array(array))))


def _assign_elements(offsets: Any, base: Any, update: Any) -> Any:
    flat = base.flatten()
    flat[offsets] = update
    return flat.reshape(base.shape)


def _get_rule(name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Rule | None:
    if (
        name == "power"
        and np.ndim(_unwrap_arrays(args[1])) == 0
        and not isinstance(args[1], TracedArray)
    ):
        return rules.get_product_rule(float(args[1]))
    if name in EXPONENTS:
        return rules.get_product_rule(*EXPONENTS[name])
    if name in CHAINS:
        return rules.get_chain_rule(max(args[0].size // max(result.size, 1), *args[0].shape, 1))
    if name == "sum" and isinstance(args[0], TracedArray) and "where" not in kwargs:
        shape, axis = args[0].shape, args[1] if len(args) > 1 else kwargs.get("axis")
        axes = range(len(shape)) if axis is None else np.ravel(axis).tolist()
        return rules.get_reduction_rule(shape, axes)
    if name == "matmul":
        return rules.get_contraction_rule(np.shape(_unwrap_arrays(args[0]))[-1])
    if name == "absolute" and args[0].dtype.kind == "c":
        return RULES["hypot"]
    if "fft" in name and name.endswith(("fft", "fft2", "fftn")):
        return rules.get_transform_rule(args[0].size)
    return RULES.get(name)


def _record_call(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `function`, and add a node whose operands are the arrays among its arguments."""
    kwargs = dict(sorted(kwargs.items()))
    traced = [leaf for leaf in flatten_tree((args, kwargs)) if isinstance(leaf, TracedArray)]
    program = traced[0].storage.program
    if (destination := flatten_tree(kwargs.pop("out", None))[0]) is not None:
        if not isinstance(destination, TracedArray):
            raise UntraceableReferenceError(f"numpy.{name}", "it writes to an untraced array")
        mask = kwargs.pop("where", True)
        result = _record_call(name, function, (_wrap_array(program, args[0]), *args[1:]), kwargs)
        destination[...] = result if mask is True else np.where(mask, result, destination)
        return destination
    native = function(*_unwrap_arrays(args), **_unwrap_arrays(kwargs))
    results = flatten_tree(native)
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        return native
    if name in ("nonzero", "argwhere", "flatnonzero") or (name == "where" and len(args) == 1):
        return native
    is_exact = not any(_describe_array(array).floating for array in (*results, *traced))
    if name in DECOMPOSITIONS and not is_exact and "where" not in kwargs:
        decomposed = DECOMPOSITIONS[name](*args, **kwargs)
        if decomposed is not NotImplemented:
            return TracedArray(native, decomposed.astype(native.dtype).storage)

    rule = rules.EXACT if is_exact else _get_rule(name, args, kwargs, results[0])
    if rule is not None and rule.kind is Kind.PRODUCT and len(rule.exponents) < len(args):
        function, args = partial(_raise_to_power, function, args[1]), args[:1]
    dtype = next(
        (array.dtype for array in (*results, *traced) if _describe_array(array).floating), None
    )
    lifts_numbers = rule is not None and rule.kind in (Kind.PRODUCT, Kind.ADDITION)
    operands: list[int] = []

    def extract_operand(leaf: Any) -> Any:
        if isinstance(leaf, float) and np.isinf(leaf):
            program.has_infinite_literal = True
        if isinstance(leaf, TracedArray | np.ndarray | np.inexact) or (
            lifts_numbers and isinstance(leaf, int | float | complex | np.generic)
        ):
            operands.append(_wrap_array(program, leaf).read_value())
        elif isinstance(leaf, float) and rule in (rules.EXACT, rules.DECISION) and dtype:
            operands.append(_wrap_array(program, leaf).astype(dtype).read_value())
        else:
            return widen_dtype(leaf) if isinstance(leaf, type | np.dtype) else leaf
        return _OPERAND

    if kwargs.get("dtype") is not None:
        kwargs["dtype"] = np.dtype(kwargs["dtype"])
    if lifts_numbers:
        args, kwargs = [np.array(a) if isinstance(a, list | tuple) else a for a in args], {}
    template = map_tree(extract_operand, (args, kwargs))

    def evaluate_call(*arrays: Any) -> list[Any]:
        remaining = iter(arrays)
        filled, keywords = map_tree(lambda a: next(remaining) if a is _OPERAND else a, template)
        return flatten_tree(function(*filled, **keywords))

    source = traced[0]
    if len(operands) == 1 and all(np.may_share_memory(result, source.native) for result in results):

        def apply_view(index: int, base: Any) -> Any:
            return evaluate_call(base if source.view is None else source.view(base))[index]

        wrapped = [
            TracedArray(result, source.storage, partial(apply_view, index))
            for index, result in enumerate(results)
        ]
    else:
        descriptions = [_describe_array(result) for result in results]
        if rule is None:
            failure = partial(raise_untraceable, f"numpy.{name}")
            values = program.add_node(name, rules.EXACT, failure, [], descriptions)
        else:
            node_function = evaluate_call if len(results) > 1 else lambda *a: evaluate_call(*a)[0]
            values = program.add_node(name, rule, node_function, operands, descriptions)
        wrapped = [
            TracedArray(result, _Storage(program, value))
            for result, value in zip(results, values, strict=True)
        ]
    remaining_results = iter(wrapped)
    return map_tree(lambda _: next(remaining_results), native)


def _raise_to_power(function: Callable[..., Any], exponent: Any, base: Any) -> Any:
    return function(base, exponent)


_OPERAND = object()
