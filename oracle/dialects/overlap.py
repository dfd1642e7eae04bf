"""What each library guarantees where `out=` shares memory with an operand."""

from opconform.oracle.dialects.rule import Destination
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.families.declaration import ELEMENTWISE

SAME = "same"
"""The destination starts at the first element of the operand, and has row-major strides."""
OVERLAPS = (SAME, "ahead", "behind", "transposed", "reversed")
"""How the destination lies in the operand's memory. "ahead" and "behind" are by one element."""

_NUMPY_UFUNC_METHODS = "clip matmul sum prod max min amax amin cumulative_sum cumulative_prod"
"""These call a ufunc, or its `reduce` or `accumulate`, with `out`."""


def get_overlaps(signature: Signature) -> tuple[str, ...]:
    """Return those of `OVERLAPS` with which a call must not return a wrong result."""
    op, rule, dialect = signature.op, signature.rule, signature.dialect
    if not rule.out or signature.uses_oracle_names or signature.limits:
        return ()
    if dialect.name == "numpy":
        # Release notes of 1.13: "Operations where ufunc input and output operands have memory
        # overlap are defined to be the same as for equivalent operations where there is no
        # overlap". numpy.take: "out is always buffered if mode='raise'".
        is_ufunc = op.family is ELEMENTWISE and rule.out is Destination.CAST
        return OVERLAPS if is_ufunc or op.name in (*_NUMPY_UFUNC_METHODS.split(), "take") else ()
    # torch's elementwise ops allow a full overlap, and raise for a partial one of dense tensors.
    return OVERLAPS[:-1] if dialect.name == "torch" and op.family is ELEMENTWISE else ()


def may_reject_overlap(signature: Signature, overlap: str, has_same_shape: bool) -> bool:
    """Return whether a call may raise. `has_same_shape` compares the operand and the result."""
    return signature.dialect.name == "torch" and not (overlap == SAME and has_same_shape)
