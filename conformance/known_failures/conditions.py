"""Parses, validates and evaluates the `when` expressions of known-failures entries."""

import ast
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from math import inf
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes, InvalidExpression

from opconform.oracle.dtypes import DTYPES
from opconform.oracle.errors import UnknownNameError

MAX_CHARACTERS = 20_000
MAX_NODES = 2_000
MAX_DEPTH = 100
MAX_INTEGER_BITS = 4_096
MAX_REPEATED_CHARACTERS = 10_000

VALUE_CLASSES = ("finite", "zero", "inf", "nan")
"""The values of the variables `expected` and `got`."""

_CONSTANTS = {"inf": inf}
_FUNCTIONS = {"len": len, "min": min, "max": max, "abs": abs}
_FORBIDDEN_SYNTAX = {ast.comprehension: "a comprehension", ast.JoinedStr: "an f-string"}
_EVALUATION_ERRORS = (InvalidExpression, TypeError, LookupError, ArithmeticError, ValueError)
_QUOTED_CHARACTERS = 200


class _CostError(ValueError):
    """An operation would build a value past the limits."""


def _check_bit_count(bit_count: int) -> None:
    if bit_count > MAX_INTEGER_BITS:
        raise _CostError(f"an integer of more than {MAX_INTEGER_BITS:,} bits")


def _compute_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        _check_bit_count((base.bit_length() - 1) * max(exponent, 0))
    return base**exponent


def _compute_product(left: Any, right: Any) -> Any:
    for operand, factor in ((left, right), (right, left)):
        if isinstance(operand, int) and isinstance(factor, int):
            _check_bit_count(operand.bit_length() + factor.bit_length())
        # The length of the repr also counts the items of nested sequences.
        elif (
            isinstance(operand, str | bytes | list | tuple)
            and isinstance(factor, int)
            and len(repr(operand)) * factor > MAX_REPEATED_CHARACTERS
        ):
            raise _CostError(f"a sequence of more than {MAX_REPEATED_CHARACTERS:,} characters")
    return left * right


def _compute_left_shift(value: Any, bit_count: Any) -> Any:
    _check_bit_count(operator.index(value).bit_length() + bit_count)
    return value << bit_count


def _compute_remainder(dividend: Any, divisor: Any) -> Any:
    if isinstance(dividend, str | bytes):
        raise _CostError("a formatted string, which may have any width")
    return dividend % divisor


_BOUNDED_OPERATORS = {
    ast.Pow: _compute_power,
    ast.Mult: _compute_product,
    ast.LShift: _compute_left_shift,
    ast.Mod: _compute_remainder,
}
_EVALUATOR = EvalWithCompoundTypes(DEFAULT_OPERATORS | _BOUNDED_OPERATORS, dict(_FUNCTIONS))


def _check_tree_size(tree: ast.expr) -> None:
    level, node_count = [tree], 0
    for _ in range(MAX_DEPTH):
        node_count += len(level)
        children = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in children if isinstance(child, ast.expr)]
    if level:
        raise ValueError(f"the condition is nested or chained more than {MAX_DEPTH} levels deep")
    if node_count > MAX_NODES:
        raise ValueError(f"the condition has {node_count:,} terms, and the limit is {MAX_NODES:,}")


def _normalize_case(tree: ast.expr) -> None:
    """Lowercase the names, and the class and dtype names that are not compared with a message."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.lower()
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        nodes = list(ast.walk(comparison))
        if any(isinstance(node, ast.Name) and node.id == "message" for node in nodes):
            continue
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                lowercase = node.value.lower()
                node.value = lowercase if lowercase in (*VALUE_CLASSES, *DTYPES) else node.value


@cache
def _parse_condition(condition: str) -> ast.expr:
    if len(condition) > MAX_CHARACTERS:
        raise ValueError(
            f"the condition has {len(condition):,} characters, and the limit is {MAX_CHARACTERS:,}"
        )
    try:
        tree = ast.parse(condition.replace("\n", " ").strip(), mode="eval").body
    except SyntaxError as error:
        quoted = condition[:_QUOTED_CHARACTERS]
        raise ValueError(f"cannot read the condition {quoted!r}: {error.msg}") from None
    except (RecursionError, MemoryError):  # CPython's parser raises these on stack overflow
        raise ValueError(
            f"the condition is nested or chained more than {MAX_DEPTH} levels deep"
        ) from None
    _check_tree_size(tree)
    _normalize_case(tree)
    return tree


@cache
def reads_variable(condition: str, name: str) -> bool:
    """Return whether `condition`, which may be empty, mentions the variable `name`."""
    nodes = ast.walk(_parse_condition(condition)) if condition else ()
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes)


def _evaluate_node(node: ast.expr, get_variable: Callable[[str], Any]) -> Any:
    _EVALUATOR.names = lambda name: (
        _CONSTANTS[name.id] if name.id in _CONSTANTS else get_variable(name.id)
    )
    return _EVALUATOR.eval("", node)


def evaluate_condition(condition: str, get_variable: Callable[[str], Any]) -> bool:
    """Return False if evaluation raises, as `axis > 0` does where the axis is None."""
    tree = _parse_condition(condition)
    try:
        return bool(_evaluate_node(tree, get_variable))
    except _EVALUATION_ERRORS:
        return False


def validate_condition(condition: str, sample_values: Mapping[str, Any]) -> None:
    """Raise ValueError if `condition` is malformed or too costly.

    `sample_values` has a typical value for each valid variable, with which the cost is estimated.
    """
    nodes = list(ast.walk(_parse_condition(condition)))
    valid_names = {*sample_values, *_CONSTANTS, *_FUNCTIONS}
    for node in nodes:
        for syntax, description in _FORBIDDEN_SYNTAX.items():
            if isinstance(node, syntax):
                raise ValueError(f"a condition may not contain {description}")
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in valid_names:
            raise UnknownNameError("name in the condition", node.id, valid_names)
        if isinstance(node, ast.Compare) and getattr(node.left, "id", "") in ("expected", "got"):
            for constant in (child for child in ast.walk(node) if isinstance(child, ast.Constant)):
                if constant.value not in VALUE_CLASSES:
                    raise ValueError(
                        f"expected and got are one of {VALUE_CLASSES}, and never {constant.value!r}"
                    )
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") not in _FUNCTIONS:
            raise ValueError(f"a condition may call only {', '.join(_FUNCTIONS)}")
    # Each operation is evaluated alone, since `and` and `or` could skip it for the sample values.
    for node in (child for child in nodes if isinstance(child, ast.BinOp)):
        if type(node.op) in _BOUNDED_OPERATORS and (
            cost := _find_excessive_cost(node, sample_values)
        ):
            quoted = ast.unparse(node)[:_QUOTED_CHARACTERS]
            raise ValueError(f"the condition is too costly: {quoted} builds {cost}")


def _find_excessive_cost(node: ast.expr, sample_values: Mapping[str, Any]) -> str:
    with suppress(*_EVALUATION_ERRORS):
        try:
            _evaluate_node(node, sample_values.__getitem__)
        except _CostError as error:
            return str(error)
    return ""
