"""A dispatch mode that adds a node to a program for each ATen op that runs."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from opconform.backends.adapters.reference_call import raise_untraceable
from opconform.backends.adapters.torch.decompositions import DECOMPOSITIONS
from opconform.backends.adapters.torch.error_rules import RULES
from opconform.backends.adapters.torch.library import is_floating_tensor, widen_dtype
from opconform.backends.adapters.torch.primitives import (
    build_function,
    get_rule,
    has_data_dependent_shape,
    has_inexact_scalar,
    run_natively,
)
from opconform.backends.adapters.torch.storage_tracking import StorageTracker, describe_tensor
from opconform.oracle.programs import rules
from opconform.oracle.programs.errors import (
    RandomReferenceError,
    UntraceableReferenceError,
    UnusableReferenceError,
)
from opconform.oracle.programs.graph import Kind, Program, Value
from opconform.oracle.programs.trees import flatten_tree

aten = torch.ops.aten

_UNINITIALIZED_FACTORY = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_EXACT_FACTORY = re.compile(r"(new_)?(zeros|ones)(_like)?|eye|lift_fresh")
_ROUNDED_FACTORY = re.compile(r"(new_)?full(_like)?|scalar_tensor|arange|linspace|logspace")
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div")
_BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm")


class Recorder(TorchDispatchMode):
    def __init__(self, program: Program) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.program, self.storages = program, StorageTracker(program)
        self.extracted_scalars: dict[float, Tensor] = {}
        """The results of `item()`, so that arithmetic on them keeps their error."""
        self.decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False, because the default wrapper imports torch._dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__ if func.namespace == "aten" else str(func)
        if _is_composite(func) and func not in DECOMPOSITIONS:
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        is_identity = name == "native_dropout" and (args[1] == 0 or args[2] is False)
        if torch.Tag.nondeterministic_seeded in func.tags and not is_identity:
            raise RandomReferenceError(str(func))
        if torch.Tag.inplace_view in func.tags or name == "as_strided":
            self.storages.read(args[0])
            return func(*args, **kwargs)
        if func._schema.is_mutable and name not in _BATCH_NORMS:
            return self._record_mutation(func, name, args, kwargs)
        if name.startswith("_foreach_"):
            return self._record_foreach(name.removeprefix("_foreach_"), args, kwargs)
        if name in _ARITHMETIC and self.extracted_scalars:
            args = [self.extracted_scalars.get(a, a) if type(a) is float else a for a in args]
            if isinstance(args[1], Tensor):
                func = func if func._overloadname != "Scalar" else func.overloadpacket.Tensor
        if any(type(argument) is float and math.isinf(argument) for argument in args):
            self.program.has_infinite_literal = True
        if _is_factory(name):
            return self._record_factory(func, name, args, kwargs)
        if func in DECOMPOSITIONS:
            result = self._record_decomposition(func, name, DECOMPOSITIONS[func], args, kwargs)
            if result is not NotImplemented:
                return result
        elif name not in RULES and name != "_to_copy" and func not in self.decomposing:
            decomposition = decomposition_table.get(func) or getattr(func, "impl_aten", None)
            if decomposition and name != "_local_scalar_dense":
                result = self._record_decomposition(func, name, decomposition, args, kwargs)
                if result is not NotImplemented:
                    return result
        return self._record_primitive(func, name, args, kwargs)

    def _record_mutation(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Record an in-place or `out=` op as its functional variant and a copy."""
        out_names = [argument.name for argument in func._schema.arguments if argument.is_out]
        destinations = flatten_tree([kwargs[key] for key in out_names] or args[0])
        functional = getattr(aten, name if out_names else name.removesuffix("_"), None)
        if functional is None or not (out_names or name.endswith("_")):
            raise UntraceableReferenceError(str(func))
        options = {key: value for key, value in kwargs.items() if key not in out_names}
        with self:
            results = flatten_tree(functional(*args, **options))
            results = [r.to(d.dtype) for r, d in zip(results, destinations, strict=True)]
        for destination, result in zip(destinations, results, strict=True):
            if out_names:
                destination.resize_(result.shape)
            self.storages.write(destination, self.storages.read(result))
            destination.copy_(result)
        if not func._schema.returns:
            return None
        return destinations[0] if len(destinations) == 1 else tuple(destinations)

    def _record_foreach(self, name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
        """Record a `_foreach_` op as one call for each index of its lists."""
        count = next(len(argument) for argument in args if isinstance(argument, list))
        columns = [
            argument if isinstance(argument, list) else [argument] * count for argument in args
        ]
        with self:
            if name in ("addcmul", "addcdiv") and len(args) == 4:
                rows = zip(*columns, strict=True)
                return [getattr(aten, name)(*row[:3], value=float(row[3])) for row in rows]
            return [getattr(aten, name)(*row, **kwargs) for row in zip(*columns, strict=True)]

    def _record_factory(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        result: Tensor = func(*args, **kwargs)
        if _UNINITIALIZED_FACTORY.fullmatch(name) and result.numel():
            reason = "its result is read, but no traced op has written to it"
            value = self._add_untraceable_node(str(func), [result], reason)[0]
            self.storages.bind(result, value, is_initialized=False)
            return result
        if _ROUNDED_FACTORY.fullmatch(name) and is_floating_tensor(result):
            exact = func(*args, **{**kwargs, "dtype": widen_dtype(result.dtype)})
            value = self._add_cast(self.program.add_constant(exact), result)
        else:
            value = self.program.add_constant(result.clone())
        self.storages.bind(result, value)
        return result

    def _record_decomposition(
        self, func: Any, name: str, decomposition: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """Return the results of the fused op, bound to the values of its decomposition."""
        fused = None
        if name in _BATCH_NORMS:
            # Both runs would update the running statistics.
            copies = [a.clone() if isinstance(a, Tensor) and a.ndim == 1 else a for a in args]
            fused = func(*copies, **kwargs)
        self.decomposing.append(func)
        try:
            with self:
                results = decomposition(*args, **kwargs)
        except UnusableReferenceError:
            raise
        except Exception as error:
            # If the arguments are invalid, this raises the error that the user would see.
            func(*args, **kwargs)
            reason = f"its decomposition raised {type(error).__name__}: {error}"
            raise UntraceableReferenceError(str(func), reason) from error
        finally:
            self.decomposing.pop()
        is_internal = func.namespace == "prims" or (self.decomposing and name == "var_mean")
        if results is NotImplemented or func.is_view or is_internal:
            return results
        if fused is None:
            fused = run_natively(func, name, args, kwargs)
        for native, result in zip(flatten_tree(fused), flatten_tree(results), strict=True):
            if isinstance(native, Tensor) and result is not None and native.shape == result.shape:
                value = self.storages.read(result)
                is_rounded = native.dtype != result.dtype
                self.storages.bind(native, self._add_cast(value, native) if is_rounded else value)
        return fused

    def _record_primitive(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = [leaf for leaf in flatten_tree([args, kwargs]) if isinstance(leaf, Tensor)]
        operands = [self.storages.read(tensor) for tensor in tensors]
        native = run_natively(func, name, args, kwargs)
        if name == "_local_scalar_dense" and isinstance(native, float):
            self.extracted_scalars[native] = args[0].clone().reshape(())
            self.storages.bind(self.extracted_scalars[native], self._add_reshape(operands[0], ()))
        results = [leaf for leaf in flatten_tree(native) if isinstance(leaf, Tensor)]
        if not results:
            return native
        if has_data_dependent_shape(func, name, args):
            # Noise must not change the shape, so masks and results that count elements are fixed.
            if name not in RULES:
                values = [self.program.add_constant(result.clone()) for result in results]
                return self._bind_results(native, results, values)
            operands = [
                self.program.add_constant(tensor.clone()) if tensor.dtype is torch.bool else value
                for tensor, value in zip(tensors, operands, strict=True)
            ]
        rule = get_rule(func, name, args, kwargs, tensors, results)
        if rule is None:
            return self._bind_results(
                native, results, self._add_untraceable_node(str(func), results)
            )

        function = build_function(func, name, args, kwargs, tensors, results)
        descriptions = [describe_tensor(result) for result in results]
        is_half_arithmetic = name in _ARITHMETIC and results[0].element_size() < 4
        is_rounded = rule.kind in (Kind.EXACT, Kind.DECISION) or is_half_arithmetic
        is_rounded = is_rounded and has_inexact_scalar(args, tensors)
        if is_rounded and rule.kind is not Kind.EXACT:
            rule, is_rounded = replace(rule, rounds_constant=True), False
        if is_rounded:
            descriptions = [Value(descriptions[0].shape, "float64")]
        indices = self.program.add_node(str(func), rule, function, operands, descriptions)
        if is_rounded or (
            name == "_to_copy" and rule is rules.EXACT and is_floating_tensor(results[0])
        ):
            self.program.values[indices[0]] = replace(descriptions[0], dtype="float64")
            indices = (self._add_cast(indices[0], results[0]),)
        return self._bind_results(native, results, indices)

    def _bind_results(self, native: Any, results: Sequence[Tensor], values: Sequence[int]) -> Any:
        for result, value in zip(results, values, strict=True):
            self.storages.bind(result, value)
        return native

    def _add_cast(self, value: int, result: Tensor) -> int:
        rule = rules.CAST if is_floating_tensor(result) else rules.DECISION
        function = partial(Tensor.to, dtype=widen_dtype(result.dtype))
        return self.program.add_node("cast", rule, function, [value], [describe_tensor(result)])[0]

    def _add_reshape(self, value: int, shape: tuple[int, ...]) -> int:
        result = Value(shape, self.program.values[value].dtype)
        function = partial(torch.reshape, shape=shape)
        return self.program.add_node("reshape", rules.VIEW, function, [value], [result])[0]

    def _add_untraceable_node(
        self, op: str, results: Sequence[Tensor], *reason: str
    ) -> Sequence[int]:
        """Add a node that raises `UntraceableReferenceError` if an output depends on `results`."""
        descriptions = [describe_tensor(result) for result in results]
        function = partial(raise_untraceable, op, *reason)
        return self.program.add_node(op, rules.EXACT, function, [], descriptions)


@cache
def _is_factory(name: str) -> bool:
    patterns = (_UNINITIALIZED_FACTORY, _EXACT_FACTORY, _ROUNDED_FACTORY)
    return any(pattern.fullmatch(name) for pattern in patterns)


@cache
def _is_composite(func: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    name = func.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )
