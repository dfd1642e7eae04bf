"""NumPy under a name for which no known failures are shipped, so that every finding is new."""

from typing import Any

import numpy as np


def __getattr__(name: str) -> Any:
    return getattr(np, name)
