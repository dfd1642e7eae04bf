"""The acceptance rules in common use. Each returns whether it accepts the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch._dynamo.utils
from torch import Tensor

from .corpus import EXAMPLE, Kernel, Variant, instantiate_kernel
from .measurement import convert_to_float64, evaluate_kernel, is_floating
from .probes import Sampler


@dataclass(frozen=True)
class Trial:
    """One variant in one dtype, with one seed."""

    variant: Variant
    dtype: torch.dtype
    device: str
    seed: int

    def build_kernel(self) -> Kernel:
        return instantiate_kernel(self.variant.kernel, self.dtype, self.device)

    def build_reference(self) -> Kernel:
        return instantiate_kernel(self.variant.family.reference, self.dtype, self.device)

    def build_inputs(self) -> tuple[Any, ...]:
        return self.variant.family.build_inputs(self.dtype, self.device, seed=self.seed)

    def evaluate_example(
        self, function: Kernel, gradients: bool = True, in_float64: bool = False
    ) -> list[Tensor]:
        """Return the outputs on the example and, if requested and implemented, the gradients."""
        inputs = convert_to_float64(self.build_inputs()) if in_float64 else self.build_inputs()
        sampler = Sampler(EXAMPLE, self.dtype, self.device, self.seed + 100)
        return evaluate_kernel(
            function,
            inputs,
            sampler if gradients and self.variant.family.gradients else None,
            checks_side_effects=False,
        )


def apply_kernelbench_rule(trial: Trial) -> bool:
    """Apply `allclose` to the outputs on 5 draws of `torch.rand` at the example's shapes."""
    tolerance = 1e-4 if trial.dtype == torch.float32 else 1e-2
    kernel, reference = trial.build_kernel(), trial.build_reference()
    torch.manual_seed(trial.seed)
    for _ in range(5):
        inputs = [torch.rand_like(x) if is_floating(x) else x for x in trial.build_inputs()]
        expected = evaluate_kernel(reference, inputs)
        actual = evaluate_kernel(kernel, inputs, checks_side_effects=False)
        if not all(
            a.shape == b.shape and torch.allclose(a, b, atol=tolerance, rtol=tolerance)
            for a, b in zip(expected, actual, strict=True)
        ):
            return False
    return True


def apply_assert_close(trial: Trial, gradients: bool) -> bool:
    expected = trial.evaluate_example(trial.build_reference(), gradients)
    actual = trial.evaluate_example(trial.build_kernel(), gradients)
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError:
        return False
    return True


def apply_dynamo_same(trial: Trial) -> bool:
    reference = trial.build_reference()
    float64_reference = instantiate_kernel(reference, torch.float64, trial.device)
    return bool(
        torch._dynamo.utils.same(
            trial.evaluate_example(reference),
            trial.evaluate_example(trial.build_kernel()),
            fp64_ref=trial.evaluate_example(float64_reference, in_float64=True),
            log_error=lambda *arguments: None,
        )
    )


BASELINES: dict[str, Callable[[Trial], bool]] = {
    "kernelbench": apply_kernelbench_rule,
    "assert_close": partial(apply_assert_close, gradients=False),
    "assert_close_with_gradients": partial(apply_assert_close, gradients=True),
    "same": apply_dynamo_same,
}
