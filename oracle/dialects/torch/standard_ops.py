"""torch's rules for the standard's functions on entire arrays. They follow its docs."""

from typing import Any

from opconform.oracle.dialects.array_api.revisions import require_nonnegative
from opconform.oracle.dialects.array_api.rules import to_nested_lists
from opconform.oracle.dialects.numpy import check_spectral_norm, check_type_is_dtype
from opconform.oracle.dialects.rule import Axis, Destination, Rule
from opconform.oracle.dialects.shared import ONE_AXIS, SHARED_RULES, VIEW
from opconform.oracle.dtypes import ALL, BOOL, REAL, DType, int32, int64
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.tensors.array import Array


def _to_tuple(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


def _check_indices(args: Arguments) -> None:
    require_nonnegative("indices")(args)
    if args["indices"].dtype not in (int32, int64):
        raise Unspecified(f"indices must be int32 or int64, got {args['indices'].dtype}")


def _require_int64(name: str) -> Any:
    """Return a check that the operand `name` is int64, if it is an array."""

    def check(args: Arguments) -> None:
        if isinstance(args[name], Array) and args[name].dtype is not int64:
            raise Unspecified(f"{name} must be int64, got {args[name].dtype}")

    return check


def _check_take_along_dim(args: Arguments) -> None:
    """Check the indices. Without a dim it is `index_select`, which takes no negative index."""
    _require_int64("indices")(args)
    if args["axis"] is None:
        require_nonnegative("indices")(args)


def _check_roll(args: Arguments) -> None:
    if isinstance(args["axis"], tuple) != isinstance(args["shift"], tuple):
        raise Unspecified(
            f"shift={args['shift']} and axis={args['axis']} must both be tuples, or neither"
        )


def _check_index_key(args: Arguments) -> None:
    """Raise `Unspecified` for a negative slice step or a second ellipsis in `x[key]`."""
    if any(isinstance(part, slice) and (part.step or 1) < 0 for part in _to_tuple(args["key"])):
        raise Unspecified(f"slice steps must be positive, got key={args['key']!r}")
    if _to_tuple(args["key"]).count(...) > 1:
        raise Unspecified(f"key={args['key']!r} has more than one ellipsis")


def _check_result_type(args: Arguments) -> None:
    if len(args["items"]) != 2 or any(isinstance(item, DType) for item in args["items"]):
        type_names = [type(item).__name__ for item in args["items"]]
        raise Unspecified(f"items must be 2 tensors or numbers, got {type_names}")


def _check_dtype_info(args: Arguments) -> None:
    """Raise `Unspecified` for the `finfo` and `iinfo` calls that torch does not document."""
    check_type_is_dtype(args)
    if args["field"] == "dtype":
        raise Unspecified("field='dtype' is not documented")


def _check_attribute(args: Arguments) -> None:
    """Raise `Unspecified` for `x.size`, which is a method in torch."""
    if args["name"] == "size":
        raise Unspecified("name='size' is a method of a tensor, not an attribute")


def _check_arange(args: Arguments) -> None:
    start, stop = (0, args["start"]) if args["stop"] is None else (args["start"], args["stop"])
    if (stop - start) * args["step"] < 0 or (args["stop"] is None and args["step"] != 1):
        raise Unspecified(
            f"step={args['step']} needs an explicit stop in its direction, got "
            f"start={args['start']} and stop={args['stop']}"
        )


def _check_trace(args: Arguments) -> None:
    if len(args["x"].shape) != 2:
        raise Unspecified(f"x must be 2-d, got shape {args['x'].shape}")


def _check_cross(args: Arguments) -> None:
    if len(args["x1"].shape) != len(args["x2"].shape):
        raise Unspecified(f"x1 {args['x1'].shape} and x2 {args['x2'].shape} must have equal ranks")


# `out=` is checked only where it has the result's dtype.
_SAME_DTYPE_OUT = Rule(out=Destination.UNSPECIFIED)
_SINGLE_DTYPE = _SAME_DTYPE_OUT.but(mixes_dtypes=False)
_CREATION = _SAME_DTYPE_OUT.but(converters={"shape": _to_tuple})
_SORT = ONE_AXIS.but(accepts=REAL + BOOL, defaults={"stable": False, "sorts_nan_last": True})
_UNIQUE = Rule("unique", accepts=REAL + BOOL, fields=False)
_FFT = _SAME_DTYPE_OUT.but(keywords={"axes": "dim"}, defaults={"ignores_non_hermitian": True})
_TENSORDOT = Rule("tensordot", keywords={"axes": "dims"}, mixes_dtypes=False)
# It "supports broadcasting", and the docs do not say whether that includes the axis of the vectors.
_VECDOT = ONE_AXIS.but(
    function="linalg.vecdot", mixes_dtypes=False, defaults={"unit_contraction": "may_broadcast"}
)
_TRIANGLE = _SAME_DTYPE_OUT.but(keywords={"k": "diagonal"}, inplace=".{}_")

RULES = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _CREATION),
    "eye": _SAME_DTYPE_OUT.but(without=("k",)),
    "arange": _SAME_DTYPE_OUT.but(check=_check_arange),
    "linspace": _SAME_DTYPE_OUT.but(without=("endpoint",)),
    "asarray": Rule(converters={"x": to_nested_lists}),
    "astype": Rule("Tensor.to", defaults={"copy": False}),
    "reshape": VIEW.but(without=("copy",)),
    "expand_dims": VIEW.but(function="unsqueeze", axis=Axis.INTEGER, required=("axis",)),
    "squeeze": SHARED_RULES["squeeze"].but(
        defaults={"skips_non_unit_axes": True}, empty_tuple="unspecified"
    ),
    "permute_dims": VIEW.but(function="permute"),
    "flip": Rule(
        keywords={"axis": "dims"},
        converters={"axis": _to_tuple},
        required=("axis",),
        axis=Axis.TUPLE,
    ),
    "roll": Rule(
        keywords={"axis": "dims"},
        axis=Axis.OMITTED | Axis.TUPLE,
        empty_tuple="unspecified",
        check=_check_roll,
    ),
    "repeat": SHARED_RULES["repeat"].but(
        function="repeat_interleave", check=_require_int64("repeats")
    ),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
    "concat": ONE_AXIS.but(function="cat", out=Destination.UNSPECIFIED),
    "stack": ONE_AXIS.but(out=Destination.UNSPECIFIED),
    "unstack": SHARED_RULES["unstack"].but(function="unbind"),
    "broadcast_arrays": SHARED_RULES["broadcast_arrays"].but(function="broadcast_tensors"),
    "meshgrid": SHARED_RULES["meshgrid"].but(defaults={"indexing": "ij"}),
    "take": _SAME_DTYPE_OUT.but(
        function="index_select",
        positional=("axis", "indices"),
        axis=Axis.INTEGER,
        required=("axis",),
        check=_check_indices,
    ),
    "take_along_axis": _SAME_DTYPE_OUT.but(
        function="take_along_dim",
        axis=Axis.NONE,
        required=("axis",),
        # Its docs are silent on the range of an index, and no shared check raises.
        defaults={"out_of_range": "unspecified"},
        check=_check_take_along_dim,
    ),
    "array.__getitem__": SHARED_RULES["array.__getitem__"].but(
        check=_check_index_key, defaults={"clips_slice_bounds": True}
    ),
    "array.__setitem__": SHARED_RULES["array.__setitem__"].but(
        check=_check_index_key, defaults={"clips_slice_bounds": True}
    ),
    "array.setitem_mask": SHARED_RULES["array.setitem_mask"].but(mixes_dtypes=False),
    "sort": _SORT.but(variant=lambda args: "sort_with_indices", out=Destination.UNSPECIFIED),
    "argsort": _SORT,
    "searchsorted": Rule(scalars=("x2",), check=_require_int64("sorter")),
    "isin": Rule(accepts=REAL),
    "nonzero": Rule(
        extra_keywords={"as_tuple": True},
        defaults={"scalar_as_vector": True},
        accepts_invalid_calls=True,
    ),
    "unique_values": _UNIQUE,
    "unique_counts": _UNIQUE.but(extra_keywords={"return_counts": True}),
    "unique_inverse": _UNIQUE.but(extra_keywords={"return_inverse": True}),
    "matmul": _SINGLE_DTYPE,
    "tensordot": _TENSORDOT,
    "vecdot": _VECDOT,
    "linalg.outer": _SAME_DTYPE_OUT.but(function="outer"),
    "linalg.cross": ONE_AXIS.but(
        mixes_dtypes=False, out=Destination.UNSPECIFIED, check=_check_cross
    ),
    "linalg.trace": Rule("trace", without=("offset", "dtype"), check=_check_trace),
    **{
        f"linalg.{name}": _SAME_DTYPE_OUT
        for name in ("inv", "det", "slogdet", "cholesky", "svd", "svdvals")
    },
    **{f"linalg.{name}": _SAME_DTYPE_OUT for name in ("pinv", "matrix_rank", "eigvals")},
    "linalg.matrix_power": _SAME_DTYPE_OUT,
    "linalg.matrix_norm": _SAME_DTYPE_OUT.but(check=check_spectral_norm),
    "linalg.solve": _SINGLE_DTYPE,
    "linalg.qr": _SAME_DTYPE_OUT.but(defaults={"allows_rank_deficient": True}),
    "linalg.eigh": _SAME_DTYPE_OUT.but(defaults={"ascending": True}),
    "linalg.eigvalsh": _SAME_DTYPE_OUT.but(defaults={"ascending": True}),
    "linalg.eig": _SAME_DTYPE_OUT.but(defaults={"normalized": True}),
    **{
        f"fft.{name}": _FFT.but(axis=Axis.OMITTED)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    },
    **{f"fft.{name}": _FFT for name in ("fftn", "ifftn", "rfftn", "irfftn")},
    **{f"fft.{name}": Rule(keywords={"axes": "dim"}) for name in ("fftshift", "ifftshift")},
    "diff": SHARED_RULES["diff"].but(componentwise=False),
    # Tensor has no `__imatmul__`, so `@=` binds a new tensor.
    "array.__matmul__": Rule("operator.__matmul__", mixes_dtypes=False),
    "array.__dlpack__": SHARED_RULES["array.__dlpack__"].but(
        accepts=tuple(dtype for dtype in ALL if not dtype.is_extension)
    ),
    **{
        name: SHARED_RULES[name].but(accepts=REAL + BOOL, accepts_invalid_calls=True)
        for name in ("array.__int__", "array.__float__")
    },
    "result_type": SHARED_RULES["result_type"].but(check=_check_result_type),
    "finfo": SHARED_RULES["finfo"].but(check=_check_dtype_info),
    "iinfo": SHARED_RULES["iinfo"].but(check=_check_dtype_info),
    "array.attributes": SHARED_RULES["array.attributes"].but(check=_check_attribute),
}
