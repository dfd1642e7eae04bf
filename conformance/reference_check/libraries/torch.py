"""The `ArrayLibrary` for torch, on any device."""

import sys
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from numpy.typing import NDArray

from opconform.backends.adapters.torch.calls import enable_full_precision
from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.values import generate_values

NAME = "torch"


def get_version() -> str:
    return str(torch.__version__).partition("+")[0]


def configure_device(device: str) -> None:
    if torch.ones(1, device=device).is_cuda:
        torch.cuda.set_device(torch.ones(1, device=device).device)
        enable_full_precision()
    # Past its limit on recompilations, `torch.compile` runs the eager code without an error.
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = 1 << 20


def get_device(array: Any) -> str:
    return str(array.device)


def get_dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def get_strides(array: Any) -> Shape:
    return tuple(array.stride())


def measure_memory(device: str) -> int:
    if device.startswith("cuda"):
        return int(torch.cuda.mem_get_info(device)[0])
    return int(psutil.virtual_memory().available) // 2


def to_numpy(array: Any) -> NDArray[Any]:
    array = array.detach().cpu()
    result: NDArray[Any] = (array.double() if array.is_floating_point() else array).numpy(
        force=True
    )
    return result


def make_array(shape: Shape, dtype: str, device: str, seed: int, **recipe: Any) -> Any:
    target, generator = getattr(torch, dtype), torch.Generator(device).manual_seed(seed)
    is_narrow = target.is_floating_point and target.itemsize <= 4
    working = torch.float32 if is_narrow or device.startswith("mps") else torch.float64

    def draw_samples(distribution: str, shape: Shape) -> Any:
        sample = torch.randn if distribution == "normal" else torch.rand
        return sample(shape, generator=generator, dtype=working, device=device)

    values = generate_values(torch, draw_samples, shape, **recipe)
    if target.is_complex:
        values = torch.complex(values, generate_values(torch, draw_samples, shape, **recipe))
    if is_narrow and target.itemsize == 1:
        values = values.clamp(torch.finfo(target).min, torch.finfo(target).max)
    return values.to(target).contiguous()


def make_literal(elements: Any, shape: Shape, dtype: str, device: str) -> Any:
    return torch.tensor(elements, dtype=getattr(torch, dtype), device=device).reshape(shape)


def copy_array(array: Any, shape: Shape | None = None) -> Any:
    array = array.detach() if shape is None else array.detach().expand(shape)
    return array.clone(memory_format=torch.contiguous_format)


def fill_storage(values: Any, size: int, offset: int, strides: Shape) -> Any:
    """Return a vector that has `values` at these strides, and poison everywhere else."""
    is_inexact = values.is_floating_point() or values.is_complex()
    storage = values.new_full((size,), float("nan") if is_inexact else 111, requires_grad=False)
    storage.as_strided(values.shape, strides, offset).copy_(values.detach())
    return storage


def view_storage(storage: Any, shape: Shape, offset: int, strides: Shape) -> Any:
    return storage.as_strided(shape, strides, offset).detach()


def overwrite_array(target: Any, source: Any) -> None:
    target.detach().copy_(source)


def repeat_rows(array: Any, count: int) -> Any:
    return array.repeat(count, *[1] * (array.ndim - 1))


def have_same_bits(first: Any, second: Any) -> bool:
    first, second = (x.detach().resolve_conj().contiguous().reshape(-1) for x in (first, second))
    if first.numel() < 2:  # `contiguous` keeps any stride of such a tensor, which `view` rejects
        first, second = (x.as_strided(x.shape, (1,)) for x in (first, second))
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))


def share_memory(first: Any, second: Any) -> bool:
    """Whether the two arrays have an element at the same address."""
    addresses = [x.untyped_storage().data_ptr() for x in (first, second)]
    if addresses[0] != addresses[1] or not (first.numel() and second.numel()):
        return False
    marks = first.new_zeros(first.untyped_storage().nbytes(), dtype=torch.bool)
    first, second = (
        marks.as_strided(
            (*x.shape, x.itemsize),
            (*(stride * x.itemsize for stride in x.stride()), 1),
            x.storage_offset() * x.itemsize,
        )
        for x in (first, second)
    )
    first.fill_(True)
    return bool(second.any())


@contextmanager
def poison_allocations() -> Any:
    """Make `torch.empty` return NaN, as it does in deterministic mode."""
    previous = torch.are_deterministic_algorithms_enabled()
    # The public function also imports Inductor, which takes seconds, and changes its code.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(previous)


def synchronize_device(device: str, arrays: Sequence[Any]) -> None:
    if device != "cpu":
        torch.get_device_module(torch.device(device)).synchronize()


def is_differentiable(output: Any) -> bool:
    return isinstance(output, torch.Tensor) and output.requires_grad


def call_abstractly(function: Callable[..., Any], specs: Sequence[tuple[Shape, str, str]]) -> None:
    from torch._subclasses.fake_tensor import FakeTensorMode  # slow; only large examples need it

    with torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True):
        function(
            *(
                torch.empty(shape, dtype=getattr(torch, dtype), device=device)
                for shape, dtype, device in specs
            )
        )


def run_forward(function: Any, arrays: Any, differentiated: Any = (), mutated: Any = ()) -> Any:
    """Return the outputs, and a function from their cotangents to the gradients."""
    arrays, leaves = list(arrays), []
    with torch.set_grad_enabled(bool(differentiated)):
        for index in differentiated:
            if index in mutated:  # autograd forbids writing to a leaf
                leaves.append(arrays[index].detach().clone().requires_grad_())
                arrays[index] = arrays[index].detach().copy_(leaves[-1])
            else:
                leaves.append(arrays[index].requires_grad_())
        outputs = function(*arrays)

    def pull_back(cotangents: Any, retain_graph: bool = False) -> Any:
        candidates = zip(outputs, cotangents, strict=False)
        pairs = [(y, g) for y, g in candidates if g is not None and y.requires_grad]
        if not pairs:
            return [None] * len(leaves)
        ys, gs = zip(*pairs, strict=True)
        return list(torch.autograd.grad(ys, leaves, gs, retain_graph, allow_unused=True))

    return outputs, pull_back
