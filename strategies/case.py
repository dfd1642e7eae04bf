"""A test case: one call of an op, and the memory layout of each of its arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType
from opconform.oracle.evaluation.call import Call, iter_leaves
from opconform.oracle.promotion import infer_python_dtype
from opconform.oracle.registry import Op
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.strategies.generation.context import Args
from opconform.strategies.generation.levels import Level
from opconform.strategies.generation.registry import get_op_strategy
from opconform.strategies.inputs.memory_layouts import CONTIGUOUS, Layout

Layouts = Mapping[str, Layout]
"""Keyed by operand name, or by "out" or "cotangent" for all arrays in that role. An array without
an entry is contiguous."""

ALIAS_OF_X1 = Layout(poison="x1")
"""The layout of an x2 that equals x1, so that the backend receives one array for both. Results
files store it in this form."""


@dataclass(frozen=True)
class Case:
    """One call of a backend."""

    call: Call
    layouts: Layouts = field(default_factory=dict)
    levels: tuple[Level, ...] = field(default=(), compare=False, repr=False)
    """Its levels in the factors that cannot be measured from `call`, such as the value class."""

    def get_layout(self, name: str) -> Layout:
        """Return the memory layout of the array called `name`."""
        layout = self.layouts.get(name, CONTIGUOUS)
        return CONTIGUOUS if layout == ALIAS_OF_X1 else layout

    @property
    def passes_x1_twice(self) -> bool:
        """Whether x2 is marked as an alias of x1 and, after any shrinking, still equals it."""
        if self.layouts.get("x2") != ALIAS_OF_X1:
            return False
        x1, x2 = self.call.args["x1"], self.call.args["x2"]
        return (x1.dtype, x1.shape, x1.flat.tobytes()) == (x2.dtype, x2.shape, x2.flat.tobytes())

    def numpy(self) -> dict[str, Any]:
        """Return the arguments by name, with each array as a NumPy view in its layout."""
        args = self.call.map_arrays(lambda name, array: self.get_layout(name).view(array)).args
        return {
            name: value.numpy if isinstance(value, DType) else value for name, value in args.items()
        }


def make_call(op: Op, args: Args) -> Call:
    """Return the call of `op` with `args`, operands first and in their declared order."""
    return Call(op.name, {name: args[name] for name in (*op.operands, *args) if name in args})


def get_first_operand(signature: Signature, call: Call) -> Array:
    """Return the first array that takes part in promotion. Findings are grouped by its dtype.

    For a call without arrays, return a 0-d placeholder of the dtype that the call names or implies.
    """
    op = signature.op
    for name in op.promoted_operands:
        operand = call.args.get(name)
        if isinstance(operand, tuple) and operand:
            operand = operand[0]
        if isinstance(operand, Array):
            return operand
    items = list(iter_leaves(call.args.values()))
    if arrays := [item for item in items if isinstance(item, Array)]:
        return arrays[0]
    strategy = get_op_strategy(op)
    names = (*op.promoted_operands, *(strategy.value_options if strategy else ()))
    python_values = list(iter_leaves(call.args.get(name) for name in names))
    implied_dtype = infer_python_dtype(python_values or [0.0], DEFAULT_TRAITS)
    dtype = next((item for item in items if isinstance(item, DType)), implied_dtype)
    return Array(dtype, (), np.zeros(1, dtype.numpy))
