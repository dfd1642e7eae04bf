"""The ops that a dialect documents as returning a view, through which a program may write.

Any other op whose rule has `may_alias` may return a view or a copy.
"""

from typing import NamedTuple


class ViewRules(NamedTuple):
    view_ops: frozenset[str] = frozenset()
    contiguous_view_ops: frozenset[str] = frozenset()
    """They return a view if their operand is contiguous."""
    read_only_ops: frozenset[str] = frozenset()
    """The ops whose results must not be written to."""
    returns_scalars: bool = False
    """A 0-d result may be an immutable scalar, which is no view."""
    allows_overlap: bool = False
    """An in-place op behaves as if it first copied the operands that overlap its destination."""


_COMMON_VIEW_OPS = frozenset(
    {"expand_dims", "squeeze", "permute_dims", "moveaxis", "broadcast_to", "unstack"}
    | {"diagonal", "linalg.diagonal", "array.T", "array.mT", "array.__getitem__", "array.__iter__"}
)

VIEW_RULES = {
    # "Tensor Views" lists the view ops, and `Tensor.expand` warns against in-place writes.
    # So does `as_strided`, whose elements may overlap each other.
    "torch": ViewRules(
        _COMMON_VIEW_OPS | {"alias", "select", "slice", "split_with_sizes"},
        contiguous_view_ops=frozenset({"reshape"}),
        read_only_ops=frozenset({"broadcast_to", "as_strided"}),
    ),
    # "Copies and views", each function's page, and "Overlapping" in the release notes of 1.13.
    "numpy": ViewRules(
        _COMMON_VIEW_OPS | {"flip", "matrix_transpose", "linalg.matrix_transpose"},
        contiguous_view_ops=frozenset({"reshape"}),
        read_only_ops=frozenset({"broadcast_to", "diagonal", "linalg.diagonal"}),
        returns_scalars=True,
        allows_overlap=True,
    ),
}
"""By dialect name. The other dialects guarantee no view."""
