"""The array operands of a kernel, and what their example values say about the valid ones."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from math import exp, prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.tensors.array import Shape

_MIN_EVIDENCE_SIZE = 8
"""With fewer elements, an example has a structure such as sorted order by chance."""


@dataclass(frozen=True)
class Domain:
    """The values of an example operand. The statistics exclude `sentinel`."""

    kind: Literal["real", "integer", "choices"] = "real"
    mean: float = 0.0
    deviation: float = 1.0
    minimum: float = -3.0
    maximum: float = 3.0
    structure: str = ""
    """A property that generated values keep; see `generate_values`."""
    choices: tuple[float, ...] = ()
    """The two values of a mask. The first one keeps an element, where that can be told."""
    sentinel: float | None = None
    sample_count: int = 0


@dataclass(frozen=True)
class OperandSpec:
    name: str
    dtype: str
    shape: Shape
    domain: Domain
    is_state: bool = False
    """It is a parameter or buffer of a module, so its shape and layout are fixed."""
    is_constant: bool = False
    """It always has the values of the example."""
    is_mutable: bool = False
    is_differentiable: bool = False


def resolve_mutates(
    mutates: Iterable[int | str], names: Sequence[str], array_names: Collection[str]
) -> list[str]:
    """Return the name for each index or name in `mutates`, among the arguments `names`."""
    resolved = []
    for entry in mutates:
        name = dict(enumerate(names)).get(entry) if type(entry) is int else entry
        if not (isinstance(name, str) and name in array_names):
            raise ValueError(
                f"mutates has {entry!r}, which is not the index or name of an array argument; "
                f"the arguments are ({', '.join(names)})"
            )
        resolved.append(name)
    return resolved


def infer_domain(sample: NDArray[Any]) -> Domain:
    """Infer the domain from the example, or from a leading block of a large example."""
    if sample.dtype == bool:
        return Domain("choices", choices=(1.0, 0.0))
    if sample.dtype.kind in "iu":
        return _infer_integer_domain(sample)
    distinct = np.unique(sample.reshape(-1)[:4096])
    is_mask = len(distinct) == 2 and sample.size >= _MIN_EVIDENCE_SIZE
    if is_mask and np.isin(sample, distinct).all():
        return Domain("choices", choices=(float(distinct[1]), float(distinct[0])))
    finite = sample[np.isfinite(sample)].astype(np.float64)
    sentinel = -np.inf if (sample == -np.inf).any() else None
    if not finite.size:
        return Domain(sentinel=sentinel)
    return Domain(
        "real",
        float(finite.mean()),
        float(finite.std()),
        float(finite.min()),
        float(finite.max()),
        _infer_real_structure(sample),
        sentinel=sentinel,
        sample_count=finite.size,
    )


def _infer_real_structure(sample: NDArray[Any]) -> str:
    if sample.size < _MIN_EVIDENCE_SIZE or sample.min() == sample.max():
        return ""
    width = sample.shape[-1]
    if sample.ndim > 1 and min(sample.shape[-2:]) > 2:
        side = min(sample.shape[-2:])
        corner = sample[..., :side, :side]
        for name, transformed in (
            ("triu", np.triu(corner)),
            ("tril", np.tril(corner)),
            ("symmetric", corner.swapaxes(-1, -2)),
        ):
            if np.array_equal(corner, transformed):
                return name
    if width % 2 == 0 and (sample != sample[..., :1]).any():
        if np.array_equal(sample[..., : width // 2], sample[..., width // 2 :]):
            return "repeated halves"
        if np.array_equal(sample[..., ::2], sample[..., 1::2]):
            return "repeated pairs"
    if sample.min() >= 0 and np.allclose(sample.sum(-1), 1, atol=0.01):
        return "probabilities"
    if sample.max() <= 0 and np.allclose(np.exp(sample).sum(-1), 1, atol=0.03):
        return "log probabilities"
    if sample.ndim == 1 and (np.diff(sample) > 0).all():
        return "sorted"
    return ""


def _infer_integer_domain(sample: NDArray[Any]) -> Domain:
    distinct = np.unique(sample).tolist()
    if not distinct:
        return Domain("integer", minimum=0, maximum=0)
    if distinct == [0, 1] and sample.size >= _MIN_EVIDENCE_SIZE:
        return Domain("choices", choices=(1.0, 0.0))
    sentinel = None
    if len(distinct) > 1 and distinct[0] < 0 <= distinct[1]:
        sentinel = distinct.pop(0)
    elif len(distinct) > 2 and distinct[-1] > 4 * (distinct[-2] + 1) and distinct[0] >= 0:
        is_repeated = np.count_nonzero(sample == distinct[-1]) > 1
        sentinel = distinct.pop() if is_repeated else None
    valid = sample[sample != sentinel] if sentinel is not None else sample.reshape(-1)
    return Domain(
        "integer",
        minimum=distinct[0],
        maximum=distinct[-1],
        structure=_infer_integer_structure(sample, valid, len(distinct)),
        sentinel=sentinel,
        sample_count=valid.size,
    )


def _infer_integer_structure(sample: NDArray[Any], valid: NDArray[Any], distinct_count: int) -> str:
    if sample.ndim == 0 or distinct_count < 2:
        return ""
    if sample.ndim == 1 and valid.size > 2 and (valid[1:] >= valid[:-1]).all():
        return "boundaries" if valid[0] == 0 else "sorted"
    rows = np.sort(sample.reshape(-1, sample.shape[-1]), axis=-1)
    if (rows[:, 1:] == rows[:, :-1]).any():
        return ""
    # The birthday bound: the probability that independent draws have no duplicate in any row.
    pair_count = prod(rows.shape) * (rows.shape[1] - 1) / 2
    return "unique" if exp(-pair_count / (int(valid.max()) + 1)) < 0.25 else ""
