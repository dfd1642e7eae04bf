"""Adapts a user's kernel: one function that implements one op on another adapter's arrays."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from opconform.backends.adapter import Adapter, Declaration
from opconform.backends.adapters.call_wrappers import CALL_WRAPPERS
from opconform.oracle.dtypes import DTypes
from opconform.oracle.traits import Traits

Passing = Literal["position", "unpacked", "keyword", "attribute"]


@dataclass(frozen=True)
class Argument:
    """One argument of a kernel."""

    name: str
    sources: tuple[str, ...]
    """The op's parameters that supply its value. A call has at most one of them."""
    passing: Passing
    default: Any = None
    """The value for a call that has none of the `sources`."""
    is_optional: bool = False
    """Without a source it is omitted, unless a later positional argument is passed."""


def _copy_running_statistics(op_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """In training, `batch_norm` may return the new statistics, or overwrite the old ones."""
    names = ("running_mean", "running_var")
    return {name: op_arguments[name] * 1 for name in names if op_arguments.get(name) is not None}


@dataclass(frozen=True)
class Kernel:
    """A user's function, which is called with the arguments of the op that it implements."""

    function: Callable[..., Any]
    op: str
    """The function name in the requests."""
    dtypes: DTypes
    positional: tuple[str, ...]
    """The op's names for the positional arguments of a request."""
    arguments: tuple[Argument, ...] | None
    """None if requests are in the dialect's spelling, and are passed on unchanged."""
    traits: Traits | None
    allowances: tuple[str, ...]
    """The boolean fields of `Traits` that are set in addition to the declared ones."""

    def _translate_call(self, op_arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """Return the user's function with `op_arguments` bound to its parameters."""
        function, args, positional_count = self.function, list[Any](), 0
        keywords = {"out": op_arguments["out"]} if "out" in op_arguments else {}
        attributes = {}
        for argument in self.arguments or ():
            values = [op_arguments[name] for name in argument.sources if name in op_arguments]
            value = values[0] if values else argument.default
            is_passed = bool(values) or not argument.is_optional
            if argument.passing == "attribute":
                attributes[argument.name] = value
            elif argument.passing != "keyword":
                args += value if argument.passing == "unpacked" else [value]
                positional_count = len(args) if is_passed else positional_count
            elif is_passed:
                keywords[argument.name] = value
        if attributes:
            # An instance attribute takes precedence over a module's registered parameter.
            module = getattr(function, "func", function)
            vars(getattr(module, "_orig_mod", module)).update(attributes)
        return partial(function, *args[:positional_count], **keywords)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        statistics: dict[str, Any] = {}
        if self.arguments is None:
            call: Callable[[], Any] = partial(self.function, *args, **kwargs)
        else:
            op_arguments = dict(zip(self.positional, args, strict=False)) | kwargs
            if self.op == "batch_norm" and op_arguments.get("training"):
                statistics = _copy_running_statistics(op_arguments)
            call = self._translate_call(op_arguments | statistics)
        try:
            result = call()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            if user_frames := [frame for frame in frames if "-packages" not in frame.filename]:
                error.add_note(f"(in {user_frames[0].name}, line {user_frames[0].lineno})")
            raise
        is_updated_in_place = statistics and not isinstance(result, tuple | list)
        return (result, *statistics.values()) if is_updated_in_place else result

    def call_as_op(
        self, namespace: Any, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Make the call of a request for `function`, which may name a call wrapper."""
        wrapper, _, _ = function.rpartition(":")
        call = partial(CALL_WRAPPERS[wrapper], namespace, self) if wrapper else self
        return call(*args, **kwargs)


def wrap_adapter_with_kernel(base: Adapter, kernel: Kernel) -> Adapter:
    """Change the class of `base` so that `kernel` is its only op, and return it."""

    class KernelAdapter(type(base)):  # type: ignore[misc]
        def declare(self) -> Declaration:
            declaration: Declaration = super().declare()
            changes: Mapping[str, Any] = dict.fromkeys(kernel.allowances, True)
            traits = replace(kernel.traits or declaration.traits, **changes)
            return replace(
                declaration,
                traits=traits,
                plain_names=kernel.arguments is not None,
                paths=False,
                batched_compile_seconds=0,
            )

        def dtypes(self, function: str) -> DTypes:
            return kernel.dtypes if function == kernel.op else ()

        def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
            return kernel.call_as_op(getattr(self, "xp", None), function, args, kwargs)

    base.__class__ = KernelAdapter
    return base
