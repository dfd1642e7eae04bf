"""The standard's functions, and the ways in which their arguments may be passed."""

from collections.abc import Iterator

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.families.declaration import CREATION, RANGE
from opconform.oracle.ops import OPS

_NOT_FUNCTIONS = ("array.", "constants", "signatures", "__array_namespace_info__")

FUNCTIONS = tuple(
    name
    for name, op in OPS.items()
    if "array-api" in op.dialects and not name.startswith(_NOT_FUNCTIONS)
)

_POSITIONAL_OR_KEYWORD = {
    "arange": ("stop", "step"),
    "clip": ("min", "max"),
    "linspace": ("num",),
    "full": ("shape", "fill_value"),
    "full_like": ("fill_value",),
    "isdtype": ("dtype", "kind"),
    "permute_dims": ("axes",),
    **dict.fromkeys(("zeros", "ones", "empty", "reshape", "broadcast_to"), ("shape",)),
    **dict.fromkeys(("expand_dims", "squeeze"), ("axis",)),
}
"""The last positional parameters, where they may also be passed by keyword."""


def iter_call_forms(signature: Signature) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield (positional count, keyword names) with the most and the fewest positional arguments."""
    op = signature.op
    positional_count = len([name for name in op.positional if name != "field"])
    names = (*signature.parameters, *op.optional_operands)
    keywords = tuple(name for name in names if name not in op.positional)
    lacks_device = op.name in ("astype", "from_dlpack") and signature.version < "2023.12"
    keywords += ("device",) * (op.family in (CREATION, RANGE) and not lacks_device)
    yield positional_count, keywords
    if flexible := _POSITIONAL_OR_KEYWORD.get(op.name):
        yield positional_count - len(flexible), flexible + keywords
