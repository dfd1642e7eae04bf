"""Declare a fault, and inject it into a NumPy function or an ATen kernel.

A fault is a function that returns the faulty result. It runs after the correct call has returned,
so every call that the library rejects still raises. It takes any of these parameters, by name:

- an argument of the op, with defaults filled in. The names are those of the standard or the ATen
  schema, except that `self` and `input` are `x`, and a cotangent is `grad`. For an in-place op, `x`
  is a copy from before the call;
- `y`, the correct result;
- `recompute`, which repeats the correct call with some arguments replaced;
- `state`, a dict that persists between calls.
"""

import inspect
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import array_api_strict
import numpy as np
import torch

KINDS = (
    "empty",
    "size1",
    "layout",
    "axis",
    "tail",
    "precision",
    "special",
    "integer",
    "dtype",
    "state",
    "crash",
    "gradient",
    "argument",
    "wrong",
)
FAULT_FILE_VARIABLE = "OPCONFORM_FAULT_FILE"
"""Names the JSON file that holds the name of the fault to inject, and whether it is enabled."""
COMPILER_VARIABLE = "OPCONFORM_SIMULATED_COMPILER"
"""If it is "batched" or "unbatched", the adapter declares the compile time of `torch-compile`."""

_ARGUMENT_ALIASES = {"self": "x", "input": "x", "grad_output": "grad", "grad_out": "grad"}


@dataclass(frozen=True)
class Fault:
    name: str
    batch: int
    library: str
    op: str
    """The op that the suite runs."""
    targets: tuple[str, ...]
    """The function that it replaces, or each entry point of the kernel."""
    kind: str
    witness: Callable[..., Any]
    """A call whose result the fault changes. For NumPy, its parameter is the function to call."""
    body: Callable[..., Any]
    dialect: str
    """The dialect that defines the behavior which the fault violates."""

    @property
    def hangs(self) -> bool:
        return "hang" in self.body.__code__.co_names

    def disable(self) -> Self:
        """Return a copy that replaces the same targets and returns the correct result."""
        return replace(self, body=lambda y: y)


FAULTS: dict[str, Fault] = {}


def _register_fault(library, op, targets, kind, witness, batch, dialect, body):
    name = body.__name__
    if name in FAULTS or kind not in KINDS:
        raise ValueError(f"{name} is declared twice, or {kind!r} is not a kind")
    FAULTS[name] = Fault(name, batch, library, op, targets, kind, witness, body, dialect)
    return body


def inject_numpy(
    op: str, kind: str, witness: Callable[..., Any], *, batch: int, dialect: str = "array-api"
):
    return partial(_register_fault, "numpy", op, (op,), kind, witness, batch, dialect)


def inject_torch(op: str, kernels: str, kind: str, witness: Callable[[], Any], *, batch: int):
    return partial(
        _register_fault, "torch", op, tuple(kernels.split()), kind, witness, batch, "torch"
    )


class InjectedError(RuntimeError):
    """The exception that a fault raises deliberately."""


def halt_process(*, forever: bool = False) -> None:
    """Crash the process, or with `forever` hang it."""
    while forever:
        time.sleep(60)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def crash() -> None:
    halt_process()


def hang() -> None:
    halt_process(forever=True)


def handle_fault_error(error: Exception, y: Any) -> Any:
    """Return the correct result `y` when the fault's code fails on an input, such as a scalar.

    Raising would be a second fault, much easier to detect than the intended one.
    """
    return y


def _cast_like(y: Any, result: Any) -> Any:
    if result is y:
        return y
    if isinstance(y, tuple | list) and len(y) == len(result):
        return getattr(y, "_make", type(y))(map(_cast_like, y, result))
    if isinstance(y, torch.Tensor):
        return result.to(y.dtype)
    return np.asarray(result, y.dtype) if isinstance(y, np.ndarray | np.generic) else result


def _apply_fault(fault: Fault, y: Any, **available: Any) -> Any:
    """Return the faulty result, in the dtype of `y` unless the fault's kind is "dtype"."""
    code, available["y"] = fault.body.__code__, y
    arguments = [available[name] for name in code.co_varnames[: code.co_argcount]]
    try:
        result = fault.body(*arguments)
        return result if fault.kind == "dtype" else _cast_like(y, result)
    except InjectedError:
        raise
    except Exception as error:
        return handle_fault_error(error, y)


def make_faulty_function(fault: Fault) -> Callable[..., Any]:
    original, state = attrgetter(fault.op)(np), {}
    signature = inspect.signature(attrgetter(fault.op)(array_api_strict))
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}

    def function(*args, **kwargs):
        y = original(*args, **kwargs)
        try:
            passed = signature.bind(*args, **kwargs).arguments
        except TypeError:  # NumPy takes more than the standard does
            return y

        def recompute(**changes):
            bound = inspect.BoundArguments(signature, passed | changes)
            return original(*bound.args, **bound.kwargs)

        return _apply_fault(fault, y, recompute=recompute, state=state, **defaults | passed)

    return function


@dataclass
class FaultSwitch:
    """Turns the fault in the replaced kernels on and off."""

    enabled: bool = False

    @contextmanager
    def set_enabled(self, value: bool) -> Iterator[None]:
        previous, self.enabled = self.enabled, value
        try:
            yield
        finally:
            self.enabled = previous


def get_overload(target: str) -> Any:
    return attrgetter(target if "." in target else f"{target}.default")(torch.ops.aten)


def _make_faulty_kernel(
    fault: Fault, overload: Any, state: dict, switch: FaultSwitch
) -> Callable[..., Any]:
    original, parameters = torch.library.get_kernel(overload, "CPU"), overload._schema.arguments
    names = {p.name: _ARGUMENT_ALIASES.get(p.name, p.name) for p in parameters}
    defaults = {names[p.name]: p.default_value for p in parameters}
    inplace = parameters[0].is_write
    second_is_tensor = any(str(p.type) == "Tensor" and not p.kwarg_only for p in parameters[1:2])

    def kernel(keys, *args, **kwargs):
        # The dispatcher passes a wrapped number as a Python scalar, but requires a tensor back.
        if second_is_tensor and isinstance(args[1], int | float):
            number = torch.from_numpy(np.array(args[1])).to(torch.result_type(*args[:2]))
            args = (args[0], number, *args[2:])
        if not switch.enabled:
            return original.call_boxed(keys, *args, **kwargs)
        arguments = defaults | dict(zip(defaults, args, strict=False))
        arguments |= {names[name]: value for name, value in kwargs.items()}

        def recompute(**changes):
            values = arguments | changes
            return original.call_boxed(
                keys, **{name: values[alias] for name, alias in names.items()}
            )

        # The fault's own code must run on correct kernels, including the one that it replaces.
        with switch.set_enabled(False):
            if inplace:
                arguments["x"] = args[0].clone()
            y = original.call_boxed(keys, *args, **kwargs)
            result = _apply_fault(fault, y, recompute=recompute, state=state, **arguments)
            return y.copy_(result) if overload._schema.is_mutable and result is not y else result

    return kernel


@contextmanager
def install_faulty_kernels(fault: Fault) -> Iterator[FaultSwitch]:
    """Replace CPU kernels in the dispatcher.

    A dispatch mode would miss the calls that one kernel makes of another, and would send autograd
    and the composite ops down the paths that they keep for tensor subclasses.
    """
    state, switch = {}, FaultSwitch()
    with torch.library._scoped_library("aten", "IMPL") as library:
        for overload in map(get_overload, fault.targets):
            kernel = _make_faulty_kernel(fault, overload, state, switch)
            library.impl(overload, kernel, "CPU", with_keyset=True)
        yield switch
