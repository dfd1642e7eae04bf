"""Faults of the kind that kernel authors write, for measuring how many the suite detects."""

import pkgutil
from importlib import import_module

from faults import families
from faults.injection import FAULTS

for _module in pkgutil.iter_modules(families.__path__):
    import_module(f"{families.__name__}.{_module.name}")

__all__ = ["FAULTS"]
