"""The kinds of factor in a covering design, and the levels of a factor."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Final, NamedTuple, TypeVar

Generator = TypeVar("Generator", bound=Callable[..., Any])

Level = tuple[str, str, str]
"""A kind of factor, the argument that it describes ("" for the whole call), and its value."""


class Factor:
    """The kinds of factor. They are plain strings, since an enum member is slow to hash."""

    DTYPE: Final = "dtype"
    DTYPE_CLASS: Final = "dtype class"
    RANK: Final = "rank"
    ASPECT: Final = "last two axes"
    SIZE: Final = "size"
    EMPTY_AXIS: Final = "empty axis"
    UNIT_AXIS: Final = "axis of size 1"
    LONG_AXIS: Final = "long axis"
    LENGTH: Final = "length"
    LENGTH_RANGE: Final = "length range"
    SLICE_LENGTH: Final = "slice length"
    SLICE_COUNT: Final = "slice count"
    AXIS: Final = "form"
    AXIS_SIGN: Final = "sign"
    AXIS_ORDER: Final = "order"
    OPERAND: Final = "operand"
    OPERAND_DTYPE: Final = "relative dtype"
    OPTION: Final = "option"
    LAYOUT: Final = "layout"
    VALUES: Final = "values"
    SECOND_VALUES: Final = "values of the second array"
    LONG_VALUES: Final = "values of a long slice"
    GRADIENT: Final = "gradient"
    DESTINATION: Final = "destination"
    VARIANT: Final = "variant"
    SENSITIVE: Final = "sensitive"


ANY_FACTOR = "any"
"""In a key combination, this stands for each factor that takes part in pairs."""

Kinds = tuple[str, ...]


class Requirements(NamedTuple):
    """The combinations that a design must cover, by the kinds of factor that are exempt."""

    strength: int
    """1 requires each level, 2 also each pair of levels, and 3 also each triple."""
    optional: Collection[str]
    """Not even the levels of these factors are required."""
    unpaired: Collection[str]
    """These are in no pair or triple, except in `key_combinations`."""
    key_combinations: Collection[Kinds]
    """Further kinds of factor whose every combination of levels is required."""
    outline_count: int
    """The search for feasible levels ends after this many outlines without a new one."""


def name_generators(generators: Iterable[Generator]) -> dict[str, Generator]:
    """Return the distinct functions `_draw_<name>` by name, as the values of a factor."""
    return {
        generator.__name__.removeprefix("_draw_").replace("_", " "): generator
        for generator in generators
    }


def format_level(level: Level) -> str:
    """Return text such as `rank=2` or `layout(x1)=permuted`."""
    factor, subject, value = level
    return f"{factor}({subject})={value}" if subject else f"{factor}={value}"
