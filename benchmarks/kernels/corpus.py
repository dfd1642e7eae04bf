"""Kernel families, their variants, and the discovery of both."""

import copy
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from .probes import Probe, Sampler, apply_layout

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
CATEGORIES = (
    "tails",
    "layouts",
    "degenerate",  # Empty and size-1 axes.
    "range",
    "numerics",
    "small_outputs",
    "side_effects",
    "gradients",
)
EXAMPLE = Probe()
Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Fault:
    """An injected fault, which `witness` shows in `dtype`."""

    category: str
    dtype: str
    witness: Probe


@dataclass(frozen=True)
class Variant:
    name: str
    batch: int
    family: "Family"
    kernel: Kernel
    fault: Fault | None


@dataclass
class Family:
    """A reference, its inputs and the kernels that implement it.

    `draw_inputs` takes a `Sampler` and one keyword for each size; its defaults are the example's.
    `probes` are awkward inputs that are particular to the family. The terms of a gradient grow
    as the inputs' scale to the power `gradient_degree`. If an output can cancel to zero, its
    error is relative to at least `min_output_magnitude`.
    """

    reference: Kernel
    draw_inputs: Callable[..., tuple[Any, ...]]
    gradients: bool = True
    probes: tuple[Probe, ...] = ()
    gradient_degree: int = 0
    min_output_magnitude: float = 0.0
    correct: dict[str, Kernel] = field(default_factory=dict)
    faulty: dict[str, tuple[Kernel, Fault]] = field(default_factory=dict)

    def add_correct(self, **kernels: Kernel) -> None:
        self.correct.update(kernels)

    def add_faulty(
        self, category: str, dtype: str, witness: Probe = EXAMPLE
    ) -> Callable[[type], type]:
        """Return a decorator that registers a kernel class as faulty."""

        def register_class(kernel_class: type) -> type:
            self.faulty[kernel_class.__name__] = kernel_class(), Fault(category, dtype, witness)
            return kernel_class

        return register_class

    def get_size_names(self) -> list[str]:
        return list(inspect.signature(self.draw_inputs).parameters)[1:]

    def build_inputs(
        self, dtype: torch.dtype, device: str, probe: Probe = EXAMPLE, seed: int = 0
    ) -> tuple[Any, ...]:
        inputs = self.draw_inputs(Sampler(probe, dtype, device, seed), **probe.sizes)
        if probe.edit:
            probe.edit(*inputs)
        return tuple(
            apply_layout(value, probe.layout)
            if torch.is_tensor(value) and probe.layout_index in (None, index)
            else value
            for index, value in enumerate(inputs)
        )


def instantiate_kernel(kernel: Kernel, dtype: torch.dtype, device: str) -> Kernel:
    """Return a copy of `kernel` with state of its own and parameters in `dtype` on `device`."""
    kernel = copy.deepcopy(kernel)
    return kernel.to(device, dtype) if isinstance(kernel, torch.nn.Module) else kernel


def load_variants() -> dict[str, Variant]:
    """Return by name the variants of the `FAMILY` of each module `batch<N>/<family>.py`."""
    variants = {}
    for path in sorted(Path(__file__).parent.glob("batch*/[!_]*.py")):
        family = importlib.import_module(f".{path.parent.name}.{path.stem}", __package__).FAMILY
        batch = int(path.parent.name.removeprefix("batch"))
        kernels = {name: (kernel, None) for name, kernel in family.correct.items()} | family.faulty
        for name, (kernel, fault) in kernels.items():
            full_name = f"{path.stem}.{name}"
            variants[full_name] = Variant(full_name, batch, family, kernel, fault)
    return variants
