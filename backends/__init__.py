"""Runs calls on an array library: the adapter protocol, the adapters and the worker process."""

from opconform.backends.library import Library
from opconform.oracle.traits import Traits

__all__ = ["Library", "Traits"]
