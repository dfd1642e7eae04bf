"""The reference implementation of every op. `reference` returns a result as a NumPy array."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opconform.oracle.errors import Invalid, Unspecified

if TYPE_CHECKING:
    from opconform.oracle.api import reference, reference_gradients
    from opconform.oracle.work_limit import WorkLimitError

__all__ = ["Invalid", "Unspecified", "WorkLimitError", "reference", "reference_gradients"]


def __getattr__(name: str) -> Any:
    # Import lazily: a backend's process needs this package's dtypes and arrays, but no formula.
    if name in __all__:
        module = "work_limit" if name == "WorkLimitError" else "api"
        return getattr(import_module(f"opconform.oracle.{module}"), name)
    raise AttributeError(name)
