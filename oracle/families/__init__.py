"""The decorators that declare an op, and the code that applies its formula to tensors."""

from opconform.oracle.families.declaration import elementwise, quantiles, reduction, scan

__all__ = ["elementwise", "quantiles", "reduction", "scan"]
