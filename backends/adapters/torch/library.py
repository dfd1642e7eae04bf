"""Evaluation of programs in torch tensors, on any device."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from opconform.backends.adapters.torch.storage_tracking import describe_tensor


def widen_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def is_floating_tensor(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class TorchLibrary:
    xp: Any = torch

    def enter_evaluation_mode(self) -> AbstractContextManager[Any]:
        return torch.inference_mode()

    def get_dtype(self, value: Any) -> str | None:
        return describe_tensor(value).dtype if isinstance(value, Tensor) else None

    def import_array(self, value: Any, like: Any = None) -> Tensor:
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        device = value.device if like is None else like.device
        return value.detach().to(device, widen_dtype(value.dtype))  # type: ignore[no-any-return]

    def round_to(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype)).to(array.dtype)

    def draw_uniform(self, like: Any, seed: int) -> Tensor:
        generator = torch.Generator(like.device).manual_seed(seed)
        noise = torch.empty(like.shape, dtype=torch.float32, device=like.device)
        return noise.uniform_(-1, 1, generator=generator).double()


LIBRARY = TorchLibrary()
