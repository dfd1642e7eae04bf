"""The memory of a running program: storages, and the views of them that variables are."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import prod

import numpy as np

from opconform.oracle.interpreter.bounded_array import BoundedArray
from opconform.oracle.tensors.array import Offsets, Shape


@dataclass(eq=False)
class Storage:
    contents: BoundedArray
    is_input: bool = False
    is_written: bool = False
    possible_aliases: set["Storage"] = field(default_factory=set)
    """The storages that a library may or may not make the same as this one."""

    def add_possible_alias(self, other: "Storage") -> None:
        group = {self, other} | self.possible_aliases | other.possible_aliases
        for storage in group:
            storage.possible_aliases = group


class Sharing(Enum):
    """Whether two arrays have an element at the same address."""

    NEVER = auto()
    MAY = auto()
    MUST = auto()


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage
    shape: Shape
    offsets: Offsets
    """The index in the storage of each element, in row-major order."""
    is_read_only: bool = False

    @staticmethod
    def allocate(contents: BoundedArray, *, is_input: bool = False) -> "View":
        return View(Storage(contents, is_input), contents.shape, np.arange(prod(contents.shape)))

    @property
    def is_writable(self) -> bool:
        """Whether the effect of a write on every variable is specified."""
        return not (self.is_read_only or self.storage.possible_aliases)

    @property
    def is_contiguous(self) -> bool:
        """Whether it is contiguous in any library. The layout of a computed array is open."""
        long_axis_count = sum(extent > 1 for extent in self.storage.contents.shape)
        has_known_layout = self.storage.is_input or long_axis_count <= 1
        is_certain = has_known_layout and not self.storage.possible_aliases
        return is_certain and bool((np.diff(self.offsets) == 1).all())

    def read(self) -> BoundedArray:
        return self.storage.contents.select_elements(self.shape, self.offsets)

    def write(self, values: BoundedArray) -> None:
        contents = self.storage.contents
        flat, tolerances = contents.flat.copy(), contents.tolerances.copy()
        flat[self.offsets], tolerances[self.offsets] = values.flat, values.tolerances
        self.storage.contents = replace(contents, flat=flat, tolerances=tolerances)
        self.storage.is_written = True

    def get_sharing(self, other: "View") -> Sharing:
        if self.storage is other.storage:
            overlaps = np.isin(self.offsets, other.offsets).any()
            return Sharing.MUST if overlaps else Sharing.NEVER
        return Sharing.MAY if other.storage in self.storage.possible_aliases else Sharing.NEVER
