"""An op combined with a dialect's rule: its parameters, defaults and library arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from opconform.oracle.dialects.float8 import CAST_OPS
from opconform.oracle.dialects.rule import Axis, Dialect, Rule
from opconform.oracle.dtypes import HALF, DTypes
from opconform.oracle.errors import Invalid, InvalidAxis, Malformed, ScalarAxis, Unspecified
from opconform.oracle.evaluation.call import Arguments, Call
from opconform.oracle.families.declaration import QUERY, SCAN
from opconform.oracle.registry import REQUIRED, VERSIONS, Op, Result
from opconform.oracle.tensors.indexing import normalize_axes


@dataclass(frozen=True)
class Limits:
    """The restrictions on the calls that a single kernel accepts, relative to its op."""

    ranks: tuple[int, ...] = ()
    """The rank of each required operand. Empty means any rank."""
    last_axis: bool = False
    no_axis: bool = False
    """Whether `axis` always has the signature's default."""
    contiguous: bool = False
    same_shapes: bool = False
    operands: tuple[int, int] = (0, 9)
    """The minimum and maximum number of positional operands to draw for a normalization."""
    omitted: frozenset[str] = frozenset()
    """The op's parameters that are never passed, because the kernel would not receive them."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The op's parameters that have the same value in every call."""
    non_null: frozenset[str] = frozenset()
    """The op's parameters that must not be None."""
    scalar_only: frozenset[str] = frozenset()
    """The op's parameters that must not be an array or a tuple."""


@dataclass(frozen=True, eq=False)
class Signature:
    """An op as one dialect defines it."""

    op: Op
    dialect: Dialect
    rule: Rule
    dtypes: DTypes
    """The dtypes that arrays can have."""
    element_signature: "Signature | None" = None
    """For a foreach op, the signature of the op that is applied at each list index."""
    uses_oracle_names: bool = False
    """Whether functions and parameters have the oracle's names instead of the library's."""
    version: str = VERSIONS[-1]
    """The version of the Array API standard."""
    limits: Limits | None = None
    float8_dtypes: DTypes = ()
    """The float8 dtypes that the op takes. They are tested in a scenario of their own, unless the
    op takes no other dtype."""

    @property
    def along_axes(self) -> bool:
        """Whether the family, rather than the formula, splits the operand along `axis`."""
        return "axis" in self.op.family.parameters and "axis" in self.parameters

    @property
    def function(self) -> str:
        """The name of the function that the backend calls."""
        return self.op.name if self.uses_oracle_names else self.rule.function or self.op.name

    @property
    def inplace(self) -> str:
        """The name of the in-place variant, in the format of `Rule.inplace`."""
        is_oracle_method = self.uses_oracle_names and self.rule.inplace not in ("", "out")
        return f"{self.function}_" if is_oracle_method else self.rule.inplace.format(self.function)

    @cached_property
    def required(self) -> set[str]:
        """The parameters that every call must pass."""
        without_default = (name for name, default in self.op.options.items() if default is REQUIRED)
        return {*self.rule.required, *without_default}

    @cached_property
    def accepts(self) -> DTypes:
        """The dtypes for which the op is defined, apart from those of the float8 scenario."""
        accepted = self.op.dtypes if self.rule.accepts is None else self.rule.accepts
        return tuple(dtype for dtype in self.dtypes + self.float8_dtypes if dtype in accepted)

    @cached_property
    def cast_partners(self) -> DTypes:
        """The other dtypes that the op casts to and from float8."""
        return tuple(dict.fromkeys(self.accepts + HALF)) if self.op.name in CAST_OPS else ()

    @cached_property
    def rejects(self) -> DTypes:
        """The dtypes for which a call must raise."""
        return tuple(dtype for dtype in self.dtypes if dtype in self.rule.rejects)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The parameters that callers may pass by keyword."""
        op, rule = self.op, self.rule
        takes_dtype = op.results[0] is Result.WIDENED if rule.dtype is None else rule.dtype
        names = [*op.family.parameters, *op.choices, *(["dtype"] if takes_dtype else [])]
        return tuple(name for name in names if name not in rule.without)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The default value of every parameter, the dialect's conventions included."""
        op = self.op
        optional = dict.fromkeys(("dtype", *op.optional_operands))
        options = {
            name: self.dialect.conventions.get(name, value) for name, value in op.options.items()
        }
        return {**optional, **op.family.parameters, **options, **self.rule.defaults}

    @cached_property
    def checks_axis(self) -> bool:
        """Whether an axis out of range must raise."""
        versions, name = self.dialect.axis_errors_since, self.op.alias_of or self.op.name
        return versions is None or (name in versions and self.version >= versions[name])

    def requires_exception(self, error: Invalid) -> bool:
        """Return whether the dialect requires an exception for an error that a formula detected."""
        if isinstance(error, ScalarAxis) and self.dialect.scalar_axis is not Invalid:
            return False
        if isinstance(error, InvalidAxis):
            return self.checks_axis
        return not isinstance(error, Malformed) or self.dialect.malformed is Invalid

    @cached_property
    def has_gradient(self) -> bool:
        """Whether any call can have a gradient."""
        is_floating = self.op.results[0] not in (Result.BOOL, Result.INDEX, Result.INTEGER)
        is_floating = (
            is_floating and self.op.family is not QUERY and bool(self.op.promoted_operands)
        )
        return is_floating and self.op.differentiable and self.rule.differentiable

    def get_differentiable_operands(self, call: Call) -> tuple[str, ...]:
        """Return the names of the arrays of `call` that can have a gradient."""
        return tuple(
            name
            for name, array in call.iter_arrays(self.op.promoted_operands)
            if self.has_gradient
            and name not in self.rule.constant_operands
            and array.dtype.is_floating
            and (self.rule.complex_gradients or array.dtype is array.dtype.real)
        )

    def get_library_keyword(self, name: str) -> str:
        """Return the library's keyword for the parameter `name`."""
        if self.uses_oracle_names:
            return name
        return self.rule.keywords.get(name) or self.dialect.keywords.get(name, name)

    def to_library_arguments(self, args: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and keyword arguments of the library's function."""
        rule = Rule() if self.uses_oracle_names else self.rule
        if rule.passes_defaults:
            names = (
                name
                for name in (*self.op.optional_operands, *self.parameters)
                if name not in rule.without
            )
            args = {**{name: self.defaults[name] for name in names}, **args}
        values = {
            name: rule.converters[name](value) if name in rule.converters else value
            for name, value in args.items()
        }
        excluded = (*rule.positional, *rule.keywords, *rule.without)
        order = [*(name for name in self.op.positional if name not in excluded), *rule.positional]
        positional: list[Any] = []
        for name in takewhile(args.__contains__, order):
            positional += values.pop(name) if name == rule.variadic else [values.pop(name)]
        keywords = {self.get_library_keyword(name): value for name, value in values.items()}
        return tuple(positional), {**keywords, **rule.extra_keywords}

    def complete_arguments(self, passed: Arguments) -> dict[str, Any]:
        """Return the arguments in `passed` with the defaults added.

        For an op along axes, also add the resolved axes as `along` and their `extents`. Raise
        `Invalid` or `Unspecified` where the dialect does not define the call.
        """
        rule, args = self.rule, {**self.defaults, **passed}
        if not passed.keys() >= self.required:
            raise Unspecified(
                f"missing required arguments: {', '.join(sorted(self.required - passed.keys()))}"
            )
        if "axis" in self.op.choices and "axis" in passed:
            self._check_axis_form(passed["axis"])
        if self.along_axes:
            if "axis" not in passed and passed.keys() & rule.needs_axis:
                raise Unspecified(
                    f"{' and '.join(rule.needs_axis)} can be passed only together with axis"
                )
            shape = args["x"].shape
            args["along"] = self.resolve_axes(passed, len(shape))
            args["extents"] = tuple(shape[axis] for axis in args["along"])
        if rule.check:
            rule.check(args)
        for name, choices in self.op.choices.items():
            if choices.invalid and args[name] in choices.invalid:
                raise Invalid(f"{name}={args[name]!r} is invalid")
        return args

    def _check_axis_form(self, axis: Any) -> None:
        """Raise if the rule does not accept this form of `axis`."""
        rule = self.rule
        if axis is None and Axis.NONE not in rule.axis:
            raise Unspecified(f"axis=None is not supported by {self.function}")
        if isinstance(axis, tuple) and Axis.TUPLE not in rule.axis:
            error_type = self.dialect.axis_tuple if len(axis) > 1 else Unspecified
            raise error_type(f"axis must be a single integer, got {axis}")
        if axis == () and rule.empty_tuple == "unspecified":
            raise Unspecified(f"axis=() is unspecified for {self.function}")

    def resolve_axes(self, args: Arguments, rank: int) -> tuple[int, ...]:
        """Return the nonnegative axes that a call operates along, in the order passed."""
        rule, dialect = self.rule, self.dialect
        axis = args.get("axis", self.defaults["axis"])
        if "axis" not in args and Axis.OMITTED not in rule.axis:
            raise Unspecified("missing required argument: axis")
        if "axis" in args:
            self._check_axis_form(axis)
        if axis is None or (axis == () and rule.empty_tuple == "all"):
            return tuple(range(rank))
        if not rank and axis in (0, -1, (0,), (-1,)):
            if dialect.scalar_axis and self.op.family is SCAN:
                raise Unspecified(f"axis={axis} is unspecified for a scan of a 0-d array")
            if dialect.scalar_axis is not None:
                raise ScalarAxis(f"axis={axis} is out of range for a 0-d array")
            return ()
        return normalize_axes(axis, rank)


@cache
def use_oracle_names(signature: Signature) -> Signature:
    """Return `signature` with the oracle's function and parameter names."""
    return replace(signature, uses_oracle_names=True)


@cache
def restrict_dtypes(signature: Signature, dtypes: DTypes) -> Signature:
    """Return `signature` for a backend that supports only `dtypes`."""
    supported = tuple(dtype for dtype in signature.dtypes if dtype in dtypes)
    return replace(
        signature,
        dtypes=supported,
        float8_dtypes=tuple(dtype for dtype in signature.float8_dtypes if dtype in dtypes),
        element_signature=signature.element_signature
        and restrict_dtypes(signature.element_signature, dtypes),
    )
