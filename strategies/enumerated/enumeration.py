"""The enumerated calls of one op under one scenario."""

from collections.abc import Sequence
from typing import NamedTuple

from opconform.strategies.generation.context import Args


class Enumeration(NamedTuple):
    """Arguments of calls, grouped by the profiles that run them."""

    required: Sequence[Args] = ()
    """Every profile runs these."""
    sampled: Sequence[Args] = ()
    """Each profile runs its fraction of these."""
    expensive: Sequence[Args] = ()
    """Only a profile that runs all of `sampled` runs these."""
