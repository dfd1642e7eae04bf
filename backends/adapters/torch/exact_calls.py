"""The arithmetic of a traced program, as calls of the exact oracle's ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from opconform.oracle.dialects.torch.aten import CORE
from opconform.oracle.programs import rules
from opconform.oracle.programs.evaluate import evaluate_node, evaluate_program
from opconform.oracle.programs.graph import Array, Kind, Node, Program

_UNROUNDED_KINDS = (Kind.VIEW, Kind.EXACT, Kind.DECISION, Kind.CAST)
_POINTWISE = {*rules.FUNCTIONS, "add", "sub", "mul", "div", "reciprocal", "sqrt", "rsqrt"}
_PRODUCTS = ("mm", "bmm", "mv", "dot")


@dataclass(frozen=True)
class ExactCall:
    op: str
    operands: Sequence[NDArray[Any]]
    arguments: dict[str, Any]
    result: NDArray[Any]
    """What torch computed in 64-bit floats."""


class _CallCapture(TorchDispatchMode):  # type: ignore[no-untyped-call]
    call: tuple[str, dict[str, Any]]
    """The name and the arguments of the last ATen op."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = (argument.name for argument in func._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | (kwargs or {})
        self.call = func.overloadpacket.__name__, arguments
        return func(*args, **(kwargs or {}))


def _convert_array(value: Any) -> NDArray[Any]:
    array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
    return array.astype(np.result_type(array, np.float64))


def _translate_call(name: str, arguments: dict[str, Any], result: Tensor) -> ExactCall | None:
    values, options = list(arguments.values()), {}
    if name in ("sum", "cumsum"):
        dim = arguments.get("dim") if arguments["self"].ndim else None
        values, options = values[:1], {"axis": (tuple(dim) or None) if type(dim) is list else dim}
    elif name == "rsub":
        name, values = "sub", values[1::-1]
    elif name in _PRODUCTS:
        name = "matmul"
    elif name in _POINTWISE:
        values = [value for value in values if value is not None]
    else:
        return None
    op = "divide" if name == "div" else CORE.get(name, name)
    return ExactCall(op, list(map(_convert_array, values)), options, _convert_array(result))


def list_exact_calls(program: Program) -> list[ExactCall | None]:
    """Return the call of each node that rounds, or None where the oracle has no such op."""
    calls = []

    def record_node(node: Node, operands: list[Array]) -> Sequence[Array]:
        if node.rule.kind in _UNROUNDED_KINDS:
            return evaluate_node(program, node, operands)
        with _CallCapture() as capture:  # type: ignore[no-untyped-call]
            results = evaluate_node(program, node, operands)
        name, arguments = capture.call
        calls.append(_translate_call(name, arguments, results[0]))
        return results

    evaluate_program(program, record_node)
    return calls
