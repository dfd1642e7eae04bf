"""How the worker process gets the kernel, the reference and the example inputs."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from opconform.conformance.reference_check.problem import Problem


class ProblemSource(Protocol):
    """A picklable object. Each new worker process loads the problem from it again."""

    def load_problem(self) -> Problem: ...


INHERITED_PROBLEMS: dict[int, Callable[[], Problem]] = {}
"""Filled before the worker is forked."""


@dataclass(frozen=True)
class InheritedSource:
    key: int

    def load_problem(self) -> Problem:
        return INHERITED_PROBLEMS[self.key]()


@dataclass(frozen=True)
class PickledSource:
    pickles: tuple[bytes, ...]
    """Those of the kernel, the reference and the example inputs."""
    options: Mapping[str, Any]
    jax_config: Mapping[str, Any]

    def load_problem(self) -> Problem:
        for name, value in self.jax_config.items():
            import_module("jax").config.update(name, value)
        try:
            kernel, reference, inputs = (pickle.loads(data).function for data in self.pickles)
        except Exception as error:
            raise ValueError(
                f"the worker process cannot unpickle the kernel, reference or example inputs: "
                f"{type(error).__name__}: {error}. Define them in an importable module"
            ) from None
        return Problem(kernel, reference, inputs, **self.options)
