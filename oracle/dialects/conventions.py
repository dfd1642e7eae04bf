"""The calls that some dialects define and others leave unspecified.

Each key is a keyword parameter of one or more formulas, whose default leaves the call unspecified.
"""

from collections.abc import Mapping
from typing import Any

from opconform.oracle.dialects.rule import Rule
from opconform.oracle.registry import Op

Conventions = Mapping[str, Any]

COMMON_CONVENTIONS: Conventions = {
    # numpy.clip, Notes, and torch.clamp, Note: where min > max, the result is max.
    "prefers_max": True,
    # "Indexing on ndarrays": axes without an index get a full slice. torch indexes as NumPy does.
    "implicit_ellipsis": True,
    # The same page: an integer index out of range raises IndexError.
    "checks_bounds": True,
    # numpy.take: the default mode is "raise". torch.index_select checks on every device.
    "out_of_range": "raises",
    # numpy.repeat and torch.repeat_interleave: repeats "is broadcasted to fit" the axis.
    "scalar_repeats": True,
    # numpy.vecdot and torch.linalg.vecdot, and both libraries' linalg.cross, take any axis.
    "nonnegative_axis": True,
    # numpy.linalg.eigh and torch.linalg.eigh: by default only the lower triangle is read.
    "reads_lower_triangle": True,
    # "Raises" of inv, solve and cholesky, in numpy.linalg and in torch.linalg.
    "checks_factorization": True,
    # numpy.asarray and torch.asarray: dtype is that of the result, to which an array is converted.
    "casts_arrays": True,
    # "Array iterators": iteration yields x[0], x[1], …, as Tensor.__iter__ does.
    "iterates_first_axis": True,
    # "Standard array methods": bool(x) needs exactly one element, as Tensor.is_nonzero does.
    "converts_one_element": True,
    # numpy.full_like, Examples, and "Indexing on ndarrays": a Python float that is stored in an
    # integer array is truncated. torch converts a scalar to the tensor's dtype in the same way.
    "truncates_fractions": True,
}

NUMPY_CONVENTIONS: Conventions = {
    **COMMON_CONVENTIONS,
    # numpy.power: "An integer type raised to a negative integer power will raise a ValueError."
    "rejects_negative_exponent": True,
    # numpy.remainder, Notes: "Returns 0 when x2 is 0 and both x1 and x2 are integers."
    "zero_divisor_result": 0,
    # numpy.take: the indices have any shape, and without an axis the input is flattened.
    "any_index_rank": True,
    # numpy.diff: scalar values of prepend and append are expanded to length 1 along the axis.
    "scalar_margins": True,
    # numpy.diff: if n is zero, "the input is returned as-is".
    "zeroth_difference": "input",
    # numpy.tensordot: "The sizes of the corresponding axes must match"; so must core dimensions.
    "unit_contraction": "raises",
    # numpy.ndarray.T: "Same as self.transpose()", which reverses the axes.
    "reverses_axes": True,
    # numpy.linalg.solve: b is a vector only "if it is exactly 1-dimensional".
    "ambiguous_rhs": "matrices",
    # numpy.asarray: copy=False raises ValueError "if a copy cannot be avoided".
    "copies_python_values": True,
    # numpy.linspace: values "are rounded towards -inf instead of 0" for an integer dtype.
    "integer_points": "floor",
    # numpy.arange, Warnings: the actual step "is dtype(start + step) - dtype(start)".
    "integer_steps": "difference",
}

TORCH_CONVENTIONS: Conventions = {
    **COMMON_CONVENTIONS,
    # torch.cat: a tensor has the shape of the others "or be a 1-D empty tensor with size (0,)".
    "skips_empty_vectors": True,
    # torch.tensordot "will deal with broadcasted dimensions".
    "unit_contraction": "broadcasts",
    # torch.broadcast_to is Tensor.expand, where -1 means "not changing the size of that dimension".
    "infers_extents": True,
    # torch.meshgrid: "Scalars will be treated as tensors of size (1,)".
    "scalar_coordinates": True,
    # torch.fft.fftn: dim defaults to "the last len(s) dimensions if s is given".
    "infers_axes": True,
    # torch.linalg.solve: A of shape (*, n, n) and B of shape (*, n) is "a batch of vectors".
    "ambiguous_rhs": "vectors",
    # torch.linspace and torch.arange document the length for any dtype, but not whether the
    # arguments or the results are converted to an integer one.
    "integer_points": "truncate",
    "integer_steps": "truncate",
}

STANDARD_CONVENTIONS: Conventions = {
    # "tensordot" and "vecdot": "Contracted axes must not be broadcasted."
    "unit_contraction": "raises",
    # "Boolean Array Indexing": each extent of the mask equals that of the array "or be 0".
    "allows_empty_mask": True,
    # "diff": the axis of the result has M + N1 + N2 − n elements, also where n is 0.
    "zeroth_difference": "concatenated",
    # "take": for more than one axis, "providing an axis must be required".
    "requires_axis": True,
    # "solve": x2 has the shape (M,) or (..., M, K).
    "ambiguous_rhs": "matrices",
}


_VARYING_AMONG_KERNELS = {"checks_factorization", "reads_lower_triangle"}
"""A kernel may return NaN for a singular matrix, or symmetrize its input, as JAX does."""


def restrict_to_common(op: Op, rule: Rule) -> Rule:
    """Return `rule` without the conventions that a correct kernel need not share with NumPy."""
    names = NUMPY_CONVENTIONS.keys() - (COMMON_CONVENTIONS.keys() - _VARYING_AMONG_KERNELS)
    names &= op.options.keys()
    return rule.but(defaults={**{name: op.options[name] for name in names}, **rule.defaults})
