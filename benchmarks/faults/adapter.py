"""An adapter for NumPy or torch with one injected fault, read from a file at each fork.

The unmodified library builds and reads the operands, so only the op under test has the fault.
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import numpy as np

from faults import FAULTS
from faults.compiler import add_simulated_compiler, get_log_path
from faults.injection import (
    COMPILER_VARIABLE,
    FAULT_FILE_VARIABLE,
    install_faulty_kernels,
    make_faulty_function,
)
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.adapters.torch.adapter import TorchAdapter


def _replace_function(module, path, function):
    """Return a proxy of `module` in which `function` replaces the one at the dotted `path`."""
    name, _, rest = path.partition(".")
    copy = ModuleType(module.__name__)
    copy.__getattr__ = lambda other: getattr(module, other)
    setattr(
        copy, name, _replace_function(getattr(module, name), rest, function) if rest else function
    )
    return copy


class FaultyNumpy(ModuleAdapter):
    def __init__(self, dialect, fault):
        super().__init__(np, dialect)
        self.faulty = ModuleAdapter(
            _replace_function(np, fault.op, make_faulty_function(fault)), dialect
        )

    def function(self, name):
        return self.faulty.function(name)


class FaultyTorch(TorchAdapter):
    def __init__(self, dialect, fault):
        super().__init__(dialect)
        self.registration = ExitStack()  # lasts as long as the process
        self.switch = self.registration.enter_context(install_faulty_kernels(fault))

    def call(self, *call):
        with self.switch.set_enabled(True):
            return super().call(*call)

    def vjp(self, *call):
        with self.switch.set_enabled(True):
            return super().vjp(*call)


def adapter(dialect):
    name, enabled = json.loads(Path(os.environ[FAULT_FILE_VARIABLE]).read_text())
    fault = FAULTS[name] if enabled else FAULTS[name].disable()
    adapter_class = FaultyTorch if dialect == "torch" else FaultyNumpy
    if compiler := os.environ.get(COMPILER_VARIABLE):
        log_path = get_log_path(os.environ[FAULT_FILE_VARIABLE])
        adapter_class = add_simulated_compiler(
            adapter_class, log_path, is_batched=compiler == "batched"
        )
    return adapter_class(dialect, fault)
