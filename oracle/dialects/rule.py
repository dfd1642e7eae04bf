"""The rules by which a dialect names, restricts and types its ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto
from typing import Any

from opconform.oracle.dtypes import DType, DTypes
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.promotion import Operands
from opconform.oracle.registry import DTypeAssignment, Op
from opconform.oracle.scalar.float8 import DEFAULT_CAST_RULE, CastRule
from opconform.oracle.traits import Traits


class Axis(Flag):
    """The accepted forms of the `axis` argument. A single integer is always accepted."""

    INTEGER = 0
    OMITTED = auto()
    NONE = auto()
    TUPLE = auto()
    SINGLE = OMITTED | NONE
    ANY = OMITTED | NONE | TUPLE


class Destination(Enum):
    """The behavior of `out=` where its dtype differs from the result's."""

    EXACT = auto()
    """The call raises."""
    CAST = auto()
    """The result is cast, and a dtype of a lower kind raises."""
    WIDER = auto()
    """The result is cast to a wider dtype of the same kind. Other dtypes are unspecified."""
    UNSPECIFIED = auto()
    """The behavior is unspecified."""


@dataclass(frozen=True)
class Rule:
    """How one dialect names and restricts an op. The defaults are those of the Array API."""

    function: str = ""
    """The library's function, if not the op's name. `wrapper:name` calls it via a call wrapper."""
    keywords: Mapping[str, str] = field(default_factory=dict)
    """Library names of parameters, in addition to `Dialect.keywords`. Passed by keyword."""
    converters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By parameter, a function that converts its value to the library's format."""
    positional: tuple[str, ...] = ()
    """The trailing positional parameters, in order."""
    variadic: str = ""
    """The parameter whose items are unpacked into positional arguments."""
    extra_keywords: Mapping[str, Any] = field(default_factory=dict)
    """Library keyword arguments that are added to every call."""
    passes_defaults: bool = False
    """Whether defaults are passed too, because the library's are missing or different."""
    without: tuple[str, ...] = ()
    """The op's parameters that the library lacks."""
    required: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Default values that override the formula's, conventions included."""
    variant: Callable[[Arguments], str] | None = None
    """Returns the name of the formula that evaluates a call."""
    check: Callable[[Arguments], None] | None = None
    """Raises `Invalid` or `Unspecified` for the calls that the library does not define."""

    accepts_invalid_calls: bool = False
    """Whether the library may accept the invalid calls that the op's strategy generates."""

    accepts: DTypes | None = None
    """The supported dtypes, if they differ from `Op.dtypes`."""
    rejects: DTypes = ()
    """The dtypes for which a call must raise."""
    mixes_dtypes: bool = True
    """Whether the array operands may have different dtypes."""
    scalars: tuple[str, ...] = ("x1", "x2")
    """The operands that may be Python scalars, one at a time."""
    dtype: bool | None = None
    """Whether the function has a `dtype=` parameter. None means only if the op widens integers."""
    typing: Callable[[Arguments, DType], DTypeAssignment | None] | None = None
    """Returns the working and result dtypes, or None to derive them from `Op.results`."""
    widens_floats: bool = False
    """Whether floating dtypes are accumulated in the default floating dtype."""
    correctly_rounded: bool = True
    """Whether correct rounding is required, for an op that declares it."""
    componentwise: bool = False
    """Whether each component of a complex infinity or NaN is specified."""
    special: Callable[..., Any] | None = None
    """Returns the result for the complex elements that the dialect lists as special cases."""
    fields: bool = True
    """Whether the result must be a tuple with the field names in `Op.fields`."""

    axis: Axis = Axis.ANY
    empty_tuple: str = "none"
    """The axes that `axis=()` reduces: "none", "all" or "unspecified"."""
    needs_axis: tuple[str, ...] = ()
    """The parameters, `out` among them, that may be passed only together with an axis."""

    may_alias: bool = False
    """Whether an output may be an input, or a view of one."""
    out: Destination | Callable[[Arguments], Destination] | None = None
    inplace: str = ""
    """The in-place variant: a function name, a ".method" name, or "out" for `out=`.

    `{}` is replaced by the name of the function.
    """
    differentiable: bool = True
    complex_gradients: bool = True
    constant_operands: tuple[str, ...] = ()
    """The operands for which the library says that it has no derivative."""

    def but(self, **changes: Any) -> "Rule":
        """Return a copy of the rule with the fields in `changes` replaced."""
        return replace(self, **changes)


@dataclass(frozen=True, eq=False)
class Dialect:
    """The conventions of one family of libraries."""

    name: str
    dtypes: DTypes
    promote: Callable[[Operands], DType]
    widen: Callable[[DType, Traits], DType]
    """Returns the dtype in which booleans or integers are summed."""
    floating: Callable[[DType, Traits], DType]
    """Returns the dtype in which booleans or integers are divided."""
    get_default_rule: Callable[[Op], Rule]
    """Returns the rule for an op that has no entry in `rules` or in `SHARED_RULES`."""
    rules: Mapping[str, Rule] = field(default_factory=dict)
    keywords: Mapping[str, str] = field(default_factory=dict)
    conventions: Mapping[str, Any] = field(default_factory=dict)
    """Default values by parameter name, for every formula that has the parameter."""
    wraps: bool = True
    """Whether integer overflow wraps around. Otherwise it is unspecified."""
    rounds_operands: bool = True
    """Whether promotion rounds each operand to the common dtype. Otherwise rounding is optional."""
    empty_slice: type[Exception] = Invalid
    """The error for an empty slice, in a reduction without an identity."""
    scalar_axis: type[Exception] | None = Invalid
    """The error for axis 0 or -1 of a 0-d array. None means that the axis is valid."""
    axis_errors_since: Mapping[str, str] | None = None
    """By op, the first version in which an axis out of range must raise. None means always."""
    axis_tuple: type[Exception] = Invalid
    """The error for a tuple of axes where only one axis is accepted."""
    malformed: type[Exception] = Invalid
    """The error for incompatible arguments, which formulas report as `Malformed`."""
    resizes_out: bool = False
    """Whether an empty `out=` array is resized. Otherwise a wrong shape raises."""
    unspecified_out_casts: DTypes = ()
    """Storing a result in an `out=` array of another dtype is unspecified if either is listed."""
    lazy_copies: bool = False
    """Whether a reduction along no axis may return its input."""
    negative_strides: bool = True
    allows_flushing: bool = False
    """Whether subnormal numbers may be flushed to zero, whatever the backend declares."""
    max_rank: int | None = None
    """The maximum rank of an array, if the dialect has a limit."""
    max_required_rank: int = 32
    """Above this rank a call may raise, but must not return a wrong result."""
    float8_casts: CastRule = DEFAULT_CAST_RULE
    may_lack_float8_kernel: Callable[[Op, Arguments], bool] | None = None
    """Returns whether a valid call on float8 arrays may raise."""
