"""The adapter for `scipy.special`, whose operands and results are NumPy arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.array_api import ModuleAdapter


class ScipyAdapter(ModuleAdapter):
    def __init__(self, dialect: str) -> None:
        super().__init__(np, dialect)

    def declare(self) -> Declaration:
        declaration = super().declare()
        templates = replace(declaration.phrases, imports="import scipy.special")
        return replace(declaration, version=scipy.__version__, phrases=templates)

    def function(self, name: str) -> Any:
        return getattr(scipy.special, name.removeprefix("scipy.special."))
