"""Shortens the source of the functions that a repro script needs."""

import ast
import builtins
import inspect
from collections.abc import Callable, Mapping
from typing import Any


def _parse_function(function: Callable[..., Any]) -> ast.FunctionDef:
    """Return the definition of `function` without annotations and docstrings."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns, node.body = None, node.body[bool(ast.get_docstring(node)) :]
    return definition


def quote_function(function: Callable[..., Any]) -> str:
    return ast.unparse(_parse_function(function)) + "\n"


def _list_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


class _Specializer(ast.NodeTransformer):
    """Evaluates what depends only on `constants`, and removes the branches that are not taken."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self._constants, self._has_returned = dict(constants), False

    def _is_constant(self, node: ast.AST) -> bool:
        return _list_names(node) <= {*self._constants, *vars(builtins)}

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), dict(self._constants))

    def visit(self, node: ast.AST) -> Any:
        match node:
            case _ if self._has_returned:
                return None
            case ast.Return():
                self._has_returned = True
                return node
            case ast.If(test, body, orelse) if self._is_constant(test):
                branch = ast.Module(body if self._evaluate(test) else orelse, [])
                return self.visit(branch).body
            case ast.IfExp(test, body, orelse) if self._is_constant(test):
                return self.visit(body if self._evaluate(test) else orelse)
            case ast.Assign([ast.Name(name)], value) if self._is_constant(value):
                self._constants[name] = self._evaluate(value)
                return None
            case ast.Name(name) if name not in self._constants:
                return node
            case ast.Name() | ast.Call() | ast.BinOp() | ast.Subscript() if self._is_constant(node):
                return ast.parse(repr(self._evaluate(node)), mode="eval").body
        return self.generic_visit(node)


def specialize_function(function: Callable[..., Any], constants: Mapping[str, Any]) -> list[str]:
    """Return the lines that `function` runs for the arguments `constants`, up to its `return`.

    An assignment to a variable that no later line reads is left out.
    """
    body = _Specializer(constants).visit(ast.Module(_parse_function(function).body, [])).body
    statements = [
        statement
        for index, statement in enumerate(body[:-1], 1)
        if not isinstance(statement, ast.Assign)
        or any(_list_names(statement.targets[0]) & _list_names(later) for later in body[index:])
    ]
    return ast.unparse(ast.Module(statements, [])).split("\n")
