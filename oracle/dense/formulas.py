"""The registry of dense formulas: ops written over whole arrays, as `Term` expressions.

A dense formula takes the arguments of its op's scalar formula, by name, with a `Term` for each
floating array. It raises `Unspecified` for a call that it does not cover. The tests compare each
with the scalar formula.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from opconform.oracle.dense.terms import Term
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments

DenseFormula = Callable[..., Term | Sequence[Term]]
F = TypeVar("F", bound=DenseFormula)

DENSE_FORMULAS: dict[str, DenseFormula] = {}
"""By op name. An alias uses the formula of its op."""


def register_formula(*op_names: str) -> Callable[[F], F]:
    def register(formula: F) -> F:
        DENSE_FORMULAS.update(dict.fromkeys(op_names, formula))
        return formula

    return register


def require_condition(condition: Any, description: str) -> None:
    """Raise `Unspecified` unless `condition`, which `description` states, holds."""
    if not condition:
        raise Unspecified(f"the statistical bound needs {description}")


@cache
def _get_parameter_names(formula: DenseFormula) -> tuple[str, ...]:
    return tuple(inspect.signature(formula).parameters)


def apply_formula(formula: DenseFormula, args: Arguments) -> Sequence[Term]:
    """Call `formula` with those of `args` that it has parameters for, and return its outputs."""
    outputs = formula(
        **{name: args[name] for name in _get_parameter_names(formula) if name in args}
    )
    return [outputs] if isinstance(outputs, Term) else outputs
