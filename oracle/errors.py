"""The exceptions for invalid calls, unspecified calls and unknown names."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")

_MAX_LISTED_NAMES = 5


class Invalid(ValueError):
    """The call is an error, and a backend must raise."""


class Unspecified(ValueError):
    """The specification does not define the call, so any result or exception is accepted."""


class Malformed(Invalid):
    """The arguments are incompatible. NumPy and torch must raise; the standard requires nothing."""


class InvalidAxis(Invalid):
    """An axis is out of range. The standard requires an exception by function and by version."""


class ScalarAxis(InvalidAxis):
    """Axis 0 or -1 of a 0-d array, which some dialects accept."""


class UnknownNameError(ValueError):
    """A name is not valid. The message lists the valid names if they are few, else the nearest."""

    def __init__(self, category: str, name: str, valid_names: Iterable[str]) -> None:
        valid_names = list(valid_names)
        nearest = get_close_matches(name.lower(), valid_names, n=1, cutoff=0)
        hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
        if 1 < len(valid_names) <= _MAX_LISTED_NAMES:
            hint = f"; choose one of {', '.join(valid_names)}"
        super().__init__(f"unknown {category} {name!r}{hint}")


def lookup_name(category: str, name: str, table: Mapping[str, T]) -> T:
    """Return `table[name]`, ignoring letter case and surrounding whitespace.

    `category`, such as "dtype", says in an error message what kind of name it is.
    """
    if not isinstance(name, str):
        raise TypeError(f"the {category} must be given by its name as a string, got {name!r}")
    try:
        return table[name.strip().lower()]
    except KeyError:
        raise UnknownNameError(category, name, table) from None
