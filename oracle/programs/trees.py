"""Nested inputs and outputs: containers of arrays and Python values.

`flatten_tree` and `map_tree` run for each traced op, so they know only tuples, lists and dicts.
`map_leaves` and `list_leaves` also open a user's mappings and dataclasses, and give paths.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

_CONTAINERS = (tuple, list, dict)


def flatten_tree(tree: Any) -> list[Any]:
    """Return the leaves of `tree`. Dicts are ordered by key, and None is a leaf."""
    if not isinstance(tree, _CONTAINERS):
        return [tree]
    leaves = []
    for child in [tree[key] for key in sorted(tree, key=str)] if isinstance(tree, dict) else tree:
        if isinstance(child, _CONTAINERS):
            leaves += flatten_tree(child)
        else:
            leaves.append(child)
    return leaves


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return a copy of `tree` in which `function` has replaced each leaf."""
    if not isinstance(tree, _CONTAINERS):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_tree(function, child) for key, child in tree.items()}
    children = [map_tree(function, child) for child in tree]
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def map_leaves(function: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """Return `tree` with each leaf replaced by `function(path, leaf)`, in the order of its keys."""
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item, f"{path}[{i}]") for i, item in enumerate(tree)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, Mapping):
        keys = sorted(tree, key=str)
        mapped = {key: map_leaves(function, tree[key], f"{path}[{key!r}]") for key in keys}
        return {key: mapped[key] for key in tree}
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = [field.name for field in dataclasses.fields(tree) if field.init]
        fields = {n: map_leaves(function, getattr(tree, n), f"{path}.{n}") for n in names}
        return dataclasses.replace(tree, **fields)
    return function(path, tree)


def list_leaves(tree: Any, path: str = "") -> list[tuple[str, Any]]:
    """Return the path and the value of each leaf that is not None."""
    leaves: list[tuple[str, Any]] = []

    def record_leaf(leaf_path: str, leaf: Any) -> Any:
        if leaf is not None:
            leaves.append((leaf_path, leaf))
        return leaf

    map_leaves(record_leaf, tree, path)
    return leaves
