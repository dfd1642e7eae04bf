"""NumPy with every result wrong, except for the functions that build operands."""

from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_OPERAND_BUILDERS = ("asarray", "reshape", "permute_dims", "flip", "broadcast_to")


def _corrupt_result(result: Any) -> Any:
    if isinstance(result, tuple):
        return getattr(result, "_make", tuple)(map(_corrupt_result, result))
    if not isinstance(result, np.ndarray | np.generic):
        return result
    return np.asarray(~result if result.dtype == bool else result + result.dtype.type(1))


def _get_broken_attribute(module: ModuleType, name: str) -> Any:
    attribute = getattr(module, name)
    if (
        name.startswith("_")
        or name in _OPERAND_BUILDERS
        or isinstance(attribute, type)
        or not callable(attribute)
    ):
        return attribute
    return lambda *args, **kwargs: _corrupt_result(attribute(*args, **kwargs))


fft, linalg = (
    SimpleNamespace(**{name: _get_broken_attribute(module, name) for name in module.__all__})
    for module in (np.fft, np.linalg)
)


def __getattr__(name: str) -> Any:
    return _get_broken_attribute(np, name)
