"""Scalars that carry an error bound, and the tape that differentiates them."""

from opconform.oracle.scalar.bounded import Scalar

__all__ = ["Scalar"]
