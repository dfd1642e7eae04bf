"""Runs and compares cases, and records findings: the pytest suite and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opconform.conformance.closeness import assert_close
    from opconform.conformance.fuzz.api import check_program
    from opconform.conformance.kernel_check.report import KernelError
    from opconform.conformance.reference_check.dispatch import check
    from opconform.strategies.kernels.dimensions import Dim

__all__ = ["Dim", "KernelError", "assert_close", "check", "check_program"]

_MODULES = {
    "Dim": "opconform.strategies.kernels.dimensions",
    "KernelError": "opconform.conformance.kernel_check.report",
    "assert_close": "opconform.conformance.closeness",
    "check": "opconform.conformance.reference_check.dispatch",
    "check_program": "opconform.conformance.fuzz.api",
}


def __getattr__(name: str) -> Any:
    # pytest loads this package in every project, for the plugin that acts in the checkout.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(name)
