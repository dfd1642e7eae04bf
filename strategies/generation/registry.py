"""The registry of op-specific strategies. An op without an entry uses its family's generator."""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from importlib import import_module
from math import inf
from typing import Any, NamedTuple

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.registry import Op
from opconform.oracle.tensors.array import Shape
from opconform.strategies import ops
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.scenarios import Scenario

ArgumentGenerator = Callable[[DrawContext], Args]
"""Draws the arguments of a valid call."""
InvalidCallMutator = Callable[[DrawContext, Args], Args]
"""Turns the arguments of a valid call into those of an invalid one."""
ShapeLimiter = Callable[[Shape, Shape, Args], Shape]
"""Given a shape, the reduced axes and the options, returns a shape that the oracle can afford."""


class OpStrategy(NamedTuple):
    """The strategy of an op whose arguments depend on each other."""

    draw: ArgumentGenerator
    mutators: Sequence[InvalidCallMutator] = ()
    """Each gives a call that must raise."""
    optional_error_mutators: Sequence[InvalidCallMutator] = ()
    """Each gives an invalid call for which the standard does not require an exception."""
    scenarios: Collection[Scenario] = tuple(Scenario)
    """The scenarios that apply to the op."""
    core_rank: int = 0
    """The number of trailing axes along which an operand must not be made constant."""
    max_constant_extent: float = inf
    """An operand with a longer axis is never made constant."""
    ordered_arguments: Collection[str] = ()
    """Arguments that must increase or be a permutation, and so cannot be made constant."""
    contiguous_arguments: Collection[str] = ()
    """Arguments that libraries accept only if they are contiguous."""
    value_options: Collection[str] = ()
    """Options whose Python types, like those of the operands, decide the default dtype."""
    enumerate_all: Callable[[Signature], Iterable[Args]] | None = None
    """Yields every call, for an op that has few enough."""
    enumerate_required: Callable[[Signature], Iterable[Args]] | None = None
    """Yields calls that every profile runs under `basic`, since they select separate kernels."""


OP_STRATEGIES: dict[str, OpStrategy] = {}
SHAPE_LIMITERS: dict[str, ShapeLimiter] = {}
"""By op name, for ops along axes that otherwise use their family's generator."""


def register_strategy(
    *op_names: str, **fields: Any
) -> Callable[[ArgumentGenerator], ArgumentGenerator]:
    """Register the decorated generator for `op_names`. `fields` are those of `OpStrategy`."""

    def register(generator: ArgumentGenerator) -> ArgumentGenerator:
        OP_STRATEGIES.update(dict.fromkeys(op_names, OpStrategy(generator, **fields)))
        return generator

    return register


@cache
def _import_op_modules() -> None:
    """Import every module of `strategies.ops`. They import this one, so it is done on first use."""
    for module in pkgutil.iter_modules(ops.__path__):
        import_module(f"{ops.__name__}.{module.name}")


def get_op_strategy(op: Op) -> OpStrategy | None:
    """Return the strategy that is registered for `op`, or for the op that it is an alias of."""
    _import_op_modules()
    return OP_STRATEGIES.get(op.name) or OP_STRATEGIES.get(op.alias_of)
