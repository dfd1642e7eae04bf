"""A program: a graph of primitive ops, each in one class of the error model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import Any, Protocol

from opconform.oracle.programs.precision import is_floating
from opconform.oracle.programs.results import Role

Array = Any
"""An array of the program's `ArrayLibrary`."""


class ArrayLibrary(Protocol):
    """The arrays in which a program is evaluated."""

    xp: Any
    """A namespace with the functions that NumPy and torch spell alike."""

    def enter_evaluation_mode(self) -> AbstractContextManager[Any]:
        """Return a context without floating-point warnings or autograd's bookkeeping."""

    def get_dtype(self, value: Any) -> str | None:
        """Return the name of the dtype of `value`, or None if it is not an array."""

    def import_array(self, value: Any, like: Array | None = None) -> Array:
        """Return `value` on the device of `like`, in 64-bit floats if it is floating."""

    def round_to(self, array: Array, dtype: str) -> Array:
        """Return the values of the 64-bit `array`, rounded to `dtype`."""

    def draw_uniform(self, like: Array, seed: int) -> Array:
        """Return independent float64 samples of [-1, 1), with the shape and device of `like`."""


class Kind(Enum):
    VIEW = auto()
    """Rearranges or negates the elements of one operand, and keeps their number."""
    EXACT = auto()
    """Data movement, selection and integer arithmetic."""
    DECISION = auto()
    """A discontinuous function of its operands: a comparison, `floor`, `argmax`."""
    CAST = auto()
    ADDITION = auto()
    PRODUCT = auto()
    """A constant times a product of powers of the operands."""
    EXPONENTIAL = auto()
    POINTWISE = auto()
    SUM = auto()
    """Each result is a sum of elements of the floating operands."""
    CONTRACTION = auto()
    """Each result is a sum of products of one element from each of two operands."""
    TRANSFORM = auto()
    """Each result has an error relative to the root mean square of all results."""


@dataclass(frozen=True, slots=True)
class Rule:
    """The class of a node, and the parameters of its error."""

    kind: Kind
    ulps: float = 0.0
    """The budget for the relative error of the result."""
    absolute_ulps: float = 0.0
    """The budget for its absolute error, in ULPs at 1."""
    keeps_small_values: bool = False
    """`absolute_ulps` must not destroy a small result that is a factor of an output."""
    operand_ulps: float = 0.0
    """The budget for scaling the operand, as `exp2(x * log2(e))` does."""
    nonnegative: bool = False
    """The first operand must not be negative, so noise is reflected at zero."""
    exponents: tuple[float, ...] = ()
    """PRODUCT: the exponent of each operand."""
    term_count: int | None = None
    """SUM, CONTRACTION: the number of terms. None evaluates the node on ones to count them."""
    weight: float = 1.0
    """SUM: the factor that multiplies each term, as in average pooling."""
    axes: tuple[int, ...] = ()
    """SUM: the axes of its only operand that it reduces, if they are known."""
    is_scan: bool = False
    """SUM: the results are the partial sums of its only operand."""
    accumulates_in_storage: bool = False
    """SUM: partial sums may be rounded to the result's dtype, as atomic additions do."""
    tf32: bool = False
    """CONTRACTION: the library's settings allow TF32 for float32 operands."""
    truncation: float = 0.0
    """CONTRACTION: each term is truncated to this fraction of the running sum."""
    rounds_constant: bool = False
    """The op has a constant that a kernel may round to the dtype of the operand."""
    selects_index: bool = False
    """DECISION: the integer results are indices, as in `argmax` and `sort`."""
    unstable: bool = False
    """DECISION: the order of equal elements is unspecified."""


@dataclass(frozen=True, slots=True)
class Value:
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def floating(self) -> bool:
        return is_floating(self.dtype)


@dataclass(frozen=True, slots=True)
class Node:
    op: str
    rule: Rule
    function: Callable[..., Any]
    """Maps operands in 64-bit floats to the result, or to a sequence of results."""
    operands: tuple[int, ...]
    results: tuple[int, ...]
    """Operands and results are indices into `Program.values`."""


@dataclass(frozen=True)
class Output:
    role: Role
    index: int
    value: int | None
    """None where the reference returned something other than an array."""
    native: Any
    """What the reference returned, in its own dtype."""


@dataclass
class Program:
    library: ArrayLibrary
    tensor_cores: bool = False
    """The device may run contractions on hardware that truncates its partial sums."""
    values: list[Value] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)
    """The inputs, parameters and literals, in their own dtypes."""
    inputs: list[int] = field(default_factory=list)
    differentiable: list[int] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    has_infinite_literal: bool = False

    def add_value(self, shape: Sequence[int], dtype: str) -> int:
        self.values.append(Value(tuple(shape), dtype))
        return len(self.values) - 1

    def add_constant(self, array: Any) -> int:
        value = self.add_value(array.shape, str(self.library.get_dtype(array)))
        self.constants[value] = array
        return value

    def add_node(
        self,
        op: str,
        rule: Rule,
        function: Callable[..., Any],
        operands: Sequence[int],
        results: Sequence[Value],
    ) -> tuple[int, ...]:
        indices = tuple(self.add_value(result.shape, result.dtype) for result in results)
        self.nodes.append(Node(op, rule, function, tuple(operands), indices))
        return indices

    def find_forward_nodes(self) -> set[tuple[int, ...]]:
        """Return `Node.results` of each node that more than the gradients depend on."""
        outputs = [output for output in self.outputs if output.role != "gradient"]
        return {node.results for node in self.find_ancestors(outputs)}

    def find_ancestors(self, outputs: Sequence[Output]) -> list[Node]:
        """Return the nodes that `outputs` depend on, in execution order."""
        needed = {output.value for output in outputs}
        ancestors = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.results):
                needed.update(node.operands)
                ancestors.append(node)
        return ancestors[::-1]
