"""Rules that apply in every dialect that does not override them."""

from opconform.oracle.dialects.rule import Axis, Rule
from opconform.oracle.ops.operators import ARITHMETIC
from opconform.oracle.registry import Op

VIEW = Rule(may_alias=True)
ONE_AXIS = Rule(axis=Axis.OMITTED)
COMPONENTWISE = Rule(componentwise=True, may_alias=True)

_VIEWS = (
    "broadcast_to flip matrix_transpose moveaxis permute_dims linalg.diagonal linalg.matrix_power"
)

SHARED_RULES = {
    **dict.fromkeys(_VIEWS.split(), VIEW),
    **dict.fromkeys(("stack", "sort", "argsort", "take_along_axis", "vecdot"), ONE_AXIS),
    **dict.fromkeys(("linalg.cross", "fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"), ONE_AXIS),
    **dict.fromkeys(("fft.hfft", "fft.ihfft"), ONE_AXIS),
    **dict.fromkeys(("concat", "repeat"), Rule(axis=Axis.SINGLE)),
    "take": Rule(axis=Axis.SINGLE),
    "expand_dims": VIEW.but(axis=Axis.TUPLE, required=("axis",)),
    "squeeze": VIEW.but(axis=Axis.TUPLE),
    "unstack": ONE_AXIS.but(may_alias=True),
    "diff": ONE_AXIS.but(mixes_dtypes=False, may_alias=True, componentwise=True),
    "broadcast_arrays": VIEW.but(variadic="arrays"),
    "meshgrid": VIEW.but(variadic="arrays", mixes_dtypes=False),
    "linalg.trace": Rule(componentwise=True),
    "array.T": VIEW.but(function="attribute:", extra_keywords={"name": "T"}),
    "array.__iter__": VIEW.but(function="builtins.tuple"),
    "array.__dlpack__": Rule("round_trip_dlpack:from_dlpack"),
    "array.__getitem__": VIEW.but(function="operator.getitem"),
    "array.getitem_mask": Rule("operator.getitem"),
    "array.getitem_integers": VIEW.but(function="operator.getitem"),
    "array.__setitem__": Rule("operator.setitem"),
    "array.setitem_mask": Rule("operator.setitem"),
    "array.attributes": Rule("described:"),
    "array.__bool__": Rule("builtins.bool"),
    "array.__int__": Rule("builtins.int"),
    "array.__float__": Rule("builtins.float"),
    "array.__complex__": Rule("builtins.complex"),
    "array.__index__": Rule("operator.index"),
    "array.device": Rule("stays_on_device:"),
    "array.__array_namespace__": Rule("zeros_by_namespace:"),
    "result_type": Rule("call_query:result_type", variadic="items"),
    "broadcast_shapes": Rule("call_query:broadcast_shapes", variadic="shapes"),
    "finfo": Rule("get_info_field:finfo"),
    "iinfo": Rule("get_info_field:iinfo"),
    "constants": Rule("constant:"),
    "__array_namespace_info__": Rule("query_namespace_info:__array_namespace_info__"),
    "signatures": Rule("binds:"),
}

LAST_AXIS_IN_REFERENCE = ("layer_norm", "rms_norm", "take_along_axis")
"""The ops outside the slicewise family whose reference signature defaults to the last axis."""

EXTRA_ALIASES = {"array.__getitem__": ("getitem",), "scaled_mm": ("_scaled_mm",)}
"""By op name, the aliases that do not follow from a library's function name."""


def make_alias_rule(op: Op, base: Rule) -> Rule:
    """Return the rule for the alias `op` of a function whose rule is `base`.

    An operator accepts what its function accepts, and a Python scalar on either side.
    """
    if op.name == "array.mT":
        return VIEW.but(function="attribute:", extra_keywords={"name": "mT"})
    if not op.name.startswith("array."):
        return base
    operator_name = op.name.removeprefix("array.").strip("_")
    return base.but(
        function=f"operator.__{operator_name}__",
        without=tuple(op.choices),
        scalars=("x1", "x2"),
        out=None,
        inplace=f"operator.__i{operator_name}__" if operator_name in ARITHMETIC else "",
    )
