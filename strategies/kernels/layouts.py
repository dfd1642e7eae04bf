"""The memory layouts of kernel operands, by name, so that one name applies to any shape."""

from opconform.oracle.tensors.array import Shape
from opconform.strategies.inputs.memory_layouts import AxisLayout, Layout

DENSE = "contiguous"
"""Row-major, and fills its storage."""
GUARDED = "contiguous between poisoned margins"
EXAMPLE_LAYOUT = "laid out as in the example"
_ALIGNED_MARGIN = 64
"""In elements. It keeps the 64-byte alignment of an allocation."""

STRIDED_LAYOUTS = {
    "transposed": 2,
    "sliced with step 2": 1,
    "padded between rows": 2,
    "at an unaligned offset": 1,
    "transposed in its outer axes": 3,
    "sliced along its first axis": 2,
    "channels-last": 4,
    "reversed": 1,
    "expanded along its first axis": 1,
    "expanded along its last axis": 2,
    "expanded from one element": 2,
}
"""The minimum rank at which each layout differs from the ones before it."""


def build_layout(name: str, shape: Shape) -> Layout:
    """Return the layout `name`, or a contiguous one where `shape` has too few axes for it."""
    rank = len(shape)
    runs = [AxisLayout(depth=axis) for axis in range(rank)]
    if name in (DENSE, EXAMPLE_LAYOUT):
        return Layout()
    if name == "at an unaligned offset":
        return Layout(margin=_ALIGNED_MARGIN + 1)
    if name == GUARDED or not rank:
        return Layout(margin=_ALIGNED_MARGIN)
    if name == "transposed" and rank > 1:
        runs[-2:] = runs[-1], runs[-2]
    elif name == "transposed in its outer axes" and rank > 2:
        runs[-3:-1] = runs[-2], runs[-3]
    elif name == "channels-last" and rank > 2:
        runs[1] = AxisLayout(depth=rank)
    elif name == "sliced with step 2":
        runs[-1] = runs[-1]._replace(step=2, after=1)
    elif name == "sliced along its first axis":
        runs[0] = runs[0]._replace(step=2, after=1)
    elif name == "padded between rows":
        runs[-1] = runs[-1]._replace(after=16)
    elif name == "reversed":
        runs = [run._replace(step=-1) for run in runs]
    elif name == "expanded along its first axis":
        runs[0] = runs[0]._replace(step=0)
    elif name == "expanded along its last axis":
        runs[-1] = runs[-1]._replace(step=0)
    elif name == "expanded from one element":
        runs = [run._replace(step=0) for run in runs]
    return Layout(tuple(runs), _ALIGNED_MARGIN)


def is_expanded(name: str) -> bool:
    return name.startswith("expanded")
