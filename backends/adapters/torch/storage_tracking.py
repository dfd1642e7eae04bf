"""Maps tensors to the values of a program, through views and in-place writes."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from opconform.oracle.programs import rules
from opconform.oracle.programs.errors import UntraceableReferenceError
from opconform.oracle.programs.graph import Program, Value


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conjugated: bool = False


@dataclass
class StorageState:
    base: tuple[Geometry, int] | None
    """The value that holds the whole storage. None while it is as it was before the trace."""
    is_external: bool = False
    is_initialized: bool = True
    views: dict[Geometry, int] = field(default_factory=dict)
    """The values of its views since the last write."""


def get_geometry(tensor: Tensor) -> Geometry:
    offset = int(tensor.storage_offset())
    return Geometry(tensor.shape, tensor.stride(), offset, tensor.dtype, tensor.is_conj())


def describe_tensor(tensor: Tensor) -> Value:
    return Value(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))


class StorageTracker:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.states: WeakKeyDictionary[torch.UntypedStorage, StorageState] = WeakKeyDictionary()
        self.snapshots: list[tuple[Tensor, Tensor]] = []
        """Each external storage that the reference wrote to, with its earlier content."""

    def bind(self, tensor: Tensor, value: int, *, is_initialized: bool = True) -> None:
        """Record that `tensor`, which is a new tensor or a view, holds `value`."""
        geometry = get_geometry(tensor)
        state = StorageState((geometry, value), is_initialized=is_initialized)
        self.states.setdefault(tensor.untyped_storage(), state).views[geometry] = value

    def read(self, tensor: Tensor) -> int:
        """Return the index of the program value that `tensor` holds now."""
        state, geometry = self._get_state(tensor), get_geometry(tensor)
        if geometry not in state.views:
            if state.base is None:
                value = self.program.add_constant(tensor.detach())
            else:
                function = partial(_read_view, state.base[0], _check_dtype(state.base[0], geometry))
                (value,) = self.program.add_node(
                    "as_strided", rules.EXACT, function, [state.base[1]], [describe_tensor(tensor)]
                )
            state.views[geometry] = value
        return state.views[geometry]

    def write(self, tensor: Tensor, value: int) -> None:
        """Record that `tensor` holds `value` from now on. Call this before changing `tensor`."""
        state, geometry = self._get_state(tensor), get_geometry(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        flat = tensor.detach().as_strided((size,), (1,), 0)
        if state.base is None:
            self.snapshots.append((flat, flat.clone()))
            state.base = get_geometry(flat), self.program.add_constant(self.snapshots[-1][1])
        elif not state.is_initialized:
            state.base = get_geometry(flat), self.program.add_constant(torch.zeros_like(flat))
        state.is_initialized = True
        if tensor.numel() == size:
            state.base = geometry, value
        else:
            function = partial(
                _write_view, size, state.base[0], _check_dtype(state.base[0], geometry)
            )
            (base,) = self.program.add_node(
                "copy_", rules.EXACT, function, [state.base[1], value], [describe_tensor(flat)]
            )
            state.base = get_geometry(flat), base
        state.views = {geometry: value}

    def is_external(self, tensor: Tensor) -> bool:
        return self._get_state(tensor).is_external

    def restore_external_storages(self) -> None:
        for flat, content in self.snapshots:
            flat.data.copy_(content)

    def _get_state(self, tensor: Tensor) -> StorageState:
        storage = tensor.untyped_storage()
        if (state := self.states.get(storage)) is None:
            state = self.states[storage] = StorageState(None, is_external=True)
        return state


def _check_dtype(base: Geometry, view: Geometry) -> Geometry:
    if view.dtype != base.dtype or view.is_conjugated != base.is_conjugated:
        reason = f"a storage of {base.dtype} is modified and accessed as {view.dtype}"
        raise UntraceableReferenceError("Tensor.view", reason)
    return view


def _fill_storage(size: int, geometry: Geometry, array: Tensor) -> Tensor:
    storage = array.new_zeros(size)
    storage.as_strided(*geometry[:3]).copy_(array)
    return storage


def _read_view(base: Geometry, view: Geometry, array: Tensor) -> Tensor:
    """Return `view` of a storage that holds `array` in the geometry `base`."""
    size = 1 + max(
        geometry.offset
        + sum(max(n - 1, 0) * s for n, s in zip(geometry.shape, geometry.strides, strict=True))
        for geometry in (base, view)
    )
    return _fill_storage(size, base, array).as_strided(*view[:3])


def _write_view(size: int, base: Geometry, view: Geometry, array: Tensor, update: Tensor) -> Tensor:
    """Return the flat storage that holds `array` at `base`, with `update` written at `view`."""
    storage = _fill_storage(size, base, array)
    storage.as_strided(*view[:3]).copy_(update)
    return storage
