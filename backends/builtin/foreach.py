"""Kernels on lists of arrays: one fused launch if the layouts allow it, else one per array."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from opconform.backends.builtin import pointwise
from opconform.backends.builtin.pointwise import Array, KernelResult

Kernel = Callable[..., KernelResult]

launches: Counter[str] = Counter()

_FOREACH_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg"}
_FUSIBLE = set(pointwise.KERNELS.values())


def get_element_kernels(kernels: Mapping[str, Kernel]) -> dict[str, Kernel]:
    """Return, for each foreach op, the kernel that is applied at each list index."""
    names = [name for name in pointwise.KERNELS if name not in ("sum_to", "where")]
    by_name = {f"foreach_{_FOREACH_NAMES.get(name, name)}": kernels[name] for name in names}
    return {**by_name, "foreach_norm": kernels["linalg.vector_norm"]}


def _have_same_strides(a: Array, b: Array) -> bool:
    """Return whether the strides are equal, ignoring axes of size 1, whose stride is unused."""
    return all(s == t for s, t, n in zip(a.strides, b.strides, a.shape, strict=True) if n != 1)


def _can_fuse(lists: Sequence[Sequence[Array]]) -> bool:
    """Return whether all arrays have one dtype, and matching contiguous layouts at each index."""
    dtypes = {x.dtype for arrays in lists for x in arrays}
    return len(dtypes) == 1 and all(
        first.flags.c_contiguous and all(_have_same_strides(first, other) for other in others)
        for first, *others in zip(*lists, strict=True)
        if first.size
    )


def apply_to_lists(kernel: Kernel, xp: Any, *operands: Any, **options: Any) -> KernelResult:
    """Apply `kernel` at each index of the tuple arguments. Other arguments are repeated."""
    if hasattr(options.get("value"), "shape"):
        options["value"] = tuple(options["value"].tolist())
    sequences = [value for value in (*operands, *options.values()) if isinstance(value, tuple)]
    if len(set(map(len, sequences))) != 1:
        raise ValueError(f"the lists must have equal lengths, got {list(map(len, sequences))}")
    lists = [value for value in sequences if hasattr(value[0], "shape")]

    def apply_at_index(index: int) -> KernelResult:
        def select_item(value: Any) -> Any:
            return value[index] if isinstance(value, tuple) else value

        return kernel(
            xp, *map(select_item, operands), **{key: select_item(v) for key, v in options.items()}
        )

    def pullback(*cotangents: Array) -> list[Any]:
        by_operand = zip(
            *(apply_at_index(index)[1](g) for index, g in enumerate(cotangents)), strict=True
        )
        return [
            gradients if isinstance(x, tuple) else sum(gradients)
            for x, gradients in zip(operands, by_operand, strict=True)
        ]

    if not (kernel in _FUSIBLE and len(lists) == len(sequences) and _can_fuse(lists)):
        return [apply_at_index(index)[0] for index in range(len(lists[0]))], pullback
    launches["fused"] += 1
    concatenated = [
        xp.concatenate([x.ravel() for x in value]) if isinstance(value, tuple) else value
        for value in operands
    ]
    flat, _ = kernel(xp, *concatenated, **options)
    spans = pairwise(accumulate((x.size for x in lists[0]), initial=0))
    return [flat[a:b].reshape(x.shape) for x, (a, b) in zip(lists[0], spans, strict=True)], pullback
