"""The declaration of an op and of its arguments, and the registry of all ops."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Annotated, Any

from opconform.oracle.acceptance.constraints import ResidualConstraint
from opconform.oracle.dtypes import DType, DTypes
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OutputTensor
from opconform.oracle.traits import Traits

ALL_DIALECTS = ("array-api", "numpy", "torch")
NUMPY_AND_TORCH = ("numpy", "torch")
STANDARD_AND_NUMPY = ("array-api", "numpy")
STANDARD = ("array-api",)
TORCH = ("torch",)
VARIANT: tuple[str, ...] = ()
"""`dialects` of a formula that is not an op: a dialect selects it for some calls of another op."""

REQUIRED: Any = inspect.Parameter.empty

VERSIONS = ("2022.12", "2023.12", "2024.12", "2025.12")
"""The versions of the Array API standard."""

DTypeAssignment = tuple[DType, DTypes]
"""The dtype that the operands are converted to, and the dtype of each output."""


class Result(Enum):
    """The rule for the dtype of an output. Each dialect resolves it to a concrete dtype."""

    SAME = auto()
    """The promoted dtype of the operands."""
    WIDENED = auto()
    """As SAME, but small integers become the default integer."""
    FLOATING = auto()
    """As SAME, but integers become floating."""
    REAL = auto()
    """As FLOATING, but complex dtypes become their components' dtype."""
    MAGNITUDE = auto()
    """As SAME, but complex dtypes become their components' dtype."""
    COMPLEX = auto()
    """As FLOATING, but real dtypes become complex."""
    BOOL = auto()
    INDEX = auto()
    INTEGER = auto()


class Aliasing(Enum):
    """Whether a result shares memory with the operand."""

    NEVER = auto()
    MAY = auto()
    MUST = auto()
    """If the operand's layout makes a view impossible, the call raises."""


class ArgumentKind(enum.Flag):
    """Annotates a parameter with its meaning, so that shared code need not know its name.

    Kinds combine with `|`. For example: `num: Annotated[int, COUPLED, ArgumentKind.SIZE]`.
    """

    NONE = 0
    AXIS = auto()
    """The axes that the op works along: an integer, a tuple of integers, or None."""
    SHAPE = auto()
    """The shape of the output."""
    TRAILING_SHAPE = auto()
    """The extents of the last axes of the first operand."""
    SIZE = auto()
    """A count, or one count per axis, that can shrink independently of the operands."""
    INDEX = auto()
    """An array of indices into another operand."""
    FACTOR = auto()
    """A multiplier that must be representable if the op computes in an integer dtype."""
    DTYPE = auto()
    ARRAY = auto()
    """Always an array: a Python scalar or list is converted to one."""
    LIST = auto()
    """A list of arrays: a Python list is converted item by item, not to one array."""
    NESTED = auto()
    """Nested lists of arrays and Python scalars, of any depth."""
    BIN_EDGES = auto()
    """A bin count or an array of bin edges. With LIST, one of these for each dimension."""
    BOUNDS = auto()
    """Lower and upper bounds as Python numbers, even if the caller passes an array."""
    UNALIGNED = auto()
    """An array or shape whose axes do not correspond to the axes of the other operands."""


_CONVENTIONAL_KINDS = {
    "x": ArgumentKind.ARRAY,
    "axis": ArgumentKind.AXIS,
    "dtype": ArgumentKind.DTYPE,
}
"""The kinds of the parameters that all families share. An annotation overrides them."""


@dataclass(frozen=True)
class Choices:
    """Annotates a parameter with the values to test, the simplest first."""

    valid: tuple[Any, ...]
    invalid: tuple[Any, ...] = ()
    """Values for which the call must raise."""


COUPLED = Choices(())
"""Annotates a parameter that depends on the operands, so that the op's strategy must draw it."""

OPERAND = object()
"""Annotates an operand that is passed by keyword."""

Flag = Annotated[bool, Choices((False, True))]


class ForeachForm(Enum):
    """A form in which one argument of a foreach op can be passed."""

    LIST = auto()
    SCALAR = auto()
    SCALARS = auto()
    """One Python scalar for each list item."""
    TENSOR = auto()
    """A 0-d array for all list items; or, for an option, a vector with one value per item."""
    SCALAR_FIRST = auto()
    """A list, with a Python scalar as the first operand."""


@dataclass(frozen=True)
class ForeachSpec:
    """Defines a foreach op, which applies `op` to corresponding items of its lists."""

    op: "Op"
    varying_argument: str = ""
    forms: tuple[ForeachForm, ...] = ()
    """The forms that `varying_argument` accepts. The other operands are lists."""


@dataclass(frozen=True)
class NonPromoted:
    """Annotates an operand that is excluded from type promotion, such as a condition."""

    dtypes: DTypes
    raw: bool = False
    """The formula receives the `Array` as passed, not a `Tensor`. Used for indices."""


@dataclass(frozen=True)
class FormulaResult:
    """The outputs of a call, with the conditions that go beyond single elements."""

    outputs: Sequence[OutputTensor]
    get_dependent_outputs: Callable[[Sequence[Array]], Mapping[int, OutputTensor]] | None = None
    """For outputs that must agree: maps a backend's outputs to revised ones, by output index."""
    may_raise: bool = False
    aliasing: Aliasing | None = None
    """Overrides the dialect's rule, if aliasing depends on the arguments."""
    residuals: Sequence[ResidualConstraint] = ()
    """Constraints that the outputs must satisfy together."""
    get_example: Callable[[], Sequence[OutputTensor]] | None = None
    """Returns one set of correct outputs, if only residuals or shapes constrain `outputs`."""


@dataclass(frozen=True, eq=False)
class Family:
    """A group of ops that apply their formula to arrays in the same way."""

    name: str
    apply: Callable[["Op", Arguments], FormulaResult]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The parameters that the family handles instead of the formula, with their defaults."""
    exact: bool = False
    """Its ops copy elements unchanged, including each component and the sign of each zero."""


@dataclass(frozen=True, eq=False)
class Op:
    """A formula and its declared properties. The formula's signature defines the parameters."""

    name: str
    family: Family
    formula: Callable[..., Any]
    dtypes: DTypes
    """The dtypes for which every dialect that has this op defines it."""
    results: tuple[Result, ...] = (Result.SAME,)
    dialects: tuple[str, ...] = ALL_DIALECTS
    needs_elements: bool = False
    """It has no value for an empty slice."""
    correctly_rounded: bool = False
    """For real operands, the result is the exact value rounded once."""
    periodic: bool = False
    """The imaginary part of the result is an angle, and is compared modulo 2π."""
    domain: str = "any"
    """The range of inputs that gives informative results. See `strategies.inputs.elements`."""
    signed_zeros: bool = True
    """An exact zero from an elementwise op must have the correct sign."""
    differentiable: bool = True
    """Its floating outputs, if any, have gradients."""
    foreach: ForeachSpec | None = None
    since: str = VERSIONS[0]
    """The first version of the standard that has it."""
    alias_of: str = ""
    """The op that this one is an alias of, such as `add` for the operator `+`."""
    typing: Callable[[Arguments, Traits], DTypeAssignment] | None = None
    """Infers the dtypes, if they do not follow from promotion. Arrays then keep their dtype."""
    fields: tuple[str, ...] | None = None
    """If not None, the op returns a tuple, with these field names if there are any."""
    mutates_operand: bool = False
    """The result overwrites the first operand."""
    required_trait: str = ""
    """The `Traits` field that must be true for a library to be required to have the op."""
    may_raise_per_element: bool = False
    """Its formula returns `ANY_VALUE_OR_ERROR` for some elements."""
    uses_matmul: bool = False
    """Libraries compute it with matrix products, so `Traits.tf32` applies."""
    nan_signs: bool = False
    """The sign bit of a NaN is compared."""
    gradient_variant: str = ""
    """The variant to differentiate, for an op whose output vectors have an arbitrary phase."""
    call_count_factor: float = 1
    """Multiplies the default number of calls."""

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.formula).parameters.values()
        # A reduction's formula takes a slice, `xs`, of the operand that callers know as `x`.
        return {"x" if p.name == "xs" else p.name: p for p in parameters}

    @cached_property
    def positional(self) -> tuple[str, ...]:
        """The parameters that can be passed by position."""
        return tuple(name for name, p in self._parameters.items() if p.kind is not p.KEYWORD_ONLY)

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The parameters that take array data."""
        return tuple(
            name
            for name, parameter in self._parameters.items()
            if (name in self.positional and name not in self.choices)
            or name in self.non_promoted_operands
            or OPERAND in getattr(parameter.annotation, "__metadata__", ())
        )

    @cached_property
    def optional_operands(self) -> tuple[str, ...]:
        """The operands that may be None or omitted."""
        return tuple(name for name in self.operands if self._parameters[name].default is None)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The parameters that are not operands, with their defaults."""
        return {n: p.default for n, p in self._parameters.items() if n not in self.operands}

    @cached_property
    def choices(self) -> dict[str, Choices]:
        """The options that callers pass. The other options are conventions, which dialects set."""
        return self._find_annotations(Choices)

    @cached_property
    def non_promoted_operands(self) -> dict[str, NonPromoted]:
        return self._find_annotations(NonPromoted)

    @cached_property
    def promoted_operands(self) -> tuple[str, ...]:
        """The operands that determine the dtype of the computation."""
        return tuple(name for name in self.operands if name not in self.non_promoted_operands)

    @cached_property
    def argument_kinds(self) -> dict[str, ArgumentKind]:
        """The kind of each parameter that has one, in the order of declaration."""
        kinds = _CONVENTIONAL_KINDS | self._find_annotations(ArgumentKind)
        names = (*self._parameters, *self.family.parameters, "dtype")
        return {name: kinds[name] for name in names if name in kinds}

    def has_kind(self, name: str, kind: ArgumentKind) -> bool:
        """Return whether the parameter `name` has any of the flags in `kind`."""
        return bool(self.argument_kinds.get(name, ArgumentKind.NONE) & kind)

    def find_arguments(self, kind: ArgumentKind) -> tuple[str, ...]:
        """Return the names of the parameters that have any of the flags in `kind`."""
        return tuple(name for name, flags in self.argument_kinds.items() if flags & kind)

    def _find_annotations(self, annotation_type: type) -> dict[str, Any]:
        """Return each parameter's last `Annotated` metadata item of `annotation_type`."""
        return {
            name: annotation
            for name, parameter in self._parameters.items()
            for annotation in getattr(parameter.annotation, "__metadata__", ())
            if isinstance(annotation, annotation_type)
        }

    @property
    def summary(self) -> str:
        """A one-line description for the table of ops."""
        if self.foreach:
            return f"`{self.foreach.op.name}` applied to each item of its lists."
        if self.alias_of:
            return f"An alias of `{self.alias_of}`."
        return (inspect.getdoc(self.formula) or "").partition("\n")[0]


FORMULAS: dict[str, Op] = {}
"""Every op and every variant, by name."""
