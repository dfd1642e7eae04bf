"""The interface between opconform and a library. An adapter only translates calls."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from opconform.backends.repro_templates import ReproTemplates
from opconform.oracle.dtypes import DType, DTypes
from opconform.oracle.modes import Mode
from opconform.oracle.traits import Traits


@dataclass(frozen=True)
class Declaration:
    """The version, device and capabilities that an adapter declares."""

    version: str
    device: str
    dialect: str
    dtypes: DTypes
    traits: Traits
    phrases: ReproTemplates
    gradients: bool = False
    """Whether the adapter's `vjp` works."""
    paths: bool = False
    """Whether the foreach ops have a fast path, and the adapter's `path` works."""
    standard: str | None = None
    """The version of the Array API standard that the library claims to follow."""
    plain_names: bool = False
    """Whether ops and arguments have the oracle's names in every dialect."""
    strided: bool = False
    """Whether arrays have strides even though a write to one is not visible in its views."""
    compile_seconds: float = 0
    """The typical compile time for a new shape or dtype. If set, the suite uses fewer of them."""
    longest_compile: float = 0
    """The maximum compile time of a call in seconds. 0 means 200 times `compile_seconds`."""
    dense_inputs: bool = True
    """Whether a call with a million multiplications of distinct values ends within the timeout."""
    slow_start: bool = False
    """Whether a new process initializes a device, and so is reused until a cell has a finding."""
    modes: Collection[Mode] = ()
    """The modes in which the adapter's `differentiate` works."""
    missing_mode_pattern: str = "^NotImplementedError"
    """Matches "Type: message" of an exception which says that an op lacks a mode."""
    missing_kernel_pattern: str = ""
    """Likewise, of one which says that the device has no kernel for the op or for a dtype."""
    batched_compile_seconds: float = 0
    """The compile time that each call adds to a batch. If set, it is a `BatchingAdapter`."""

    def __post_init__(self) -> None:
        # A library's subclass of `str`, such as `TorchVersion`, cannot be encoded as JSON, and
        # unpickling it would import the library into the suite's process.
        for name in ("version", "device", "dialect", "standard"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))

    @property
    def compile_timeout_seconds(self) -> float:
        """The time that is added to the timeout of each call."""
        return self.longest_compile or 200 * self.compile_seconds


class AdapterError(Exception):
    """The adapter itself is broken. The message names the method and the fix."""


class Adapter(Protocol):
    """The methods that every adapter has.

    An optional method `fell_back()` returns whether the last call had no native kernel.

    An adapter that declares `modes` has `differentiate(mode, function, args, kwargs, inputs,
    seeds)`, where `seeds` has the tangents or cotangents of each pass, the inner pass first. An
    outer reverse pass returns gradients for `inputs` and then for the inner cotangents. An outer
    forward pass has tangents for `inputs`, and may have further ones for the inner seeds.
    """

    def declare(self) -> Declaration: ...

    def dtypes(self, function: str) -> DTypes:
        """Return the dtypes that `function` takes, or () if the library lacks the function."""

    def dtype(self, dtype: DType) -> Any:
        """Return the library's object for `dtype`."""

    def from_numpy(self, vector: NDArray[Any], dtype: DType) -> Any:
        """Return `vector` as the library's array, which may share its memory."""

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """Wait until `array` is computed, and return its elements, in its shape or flat."""

    def strides(self, array: Any) -> Sequence[int]:
        """Return the strides of `array`, in elements."""

    def view(self, array: Any, step: str, argument: Any) -> Any:
        """Apply the operation `step`: getitem, reshape, permute_dims, flip or broadcast_to.

        For inputs that are too large to send, `step` may also be copy or setitem.
        """

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call `function`. A name that starts with a dot is a method of the first argument.

        For the other forms of name, see `ModuleAdapter.function`.
        """

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        """Return the gradients of `inputs`, which are among `args`.

        `cotangents` has one array for each floating output. Complex gradients are conjugated, as in
        torch.
        """

    def path(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Make the call, and return a short description of the code path that it took."""


class BatchCall(NamedTuple):
    """The arguments of `Adapter.vjp` or, if there are no `inputs`, of `Adapter.call`."""

    function: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: Sequence[Any] = ()
    cotangents: Sequence[Any] = ()

    def run(self, adapter: Adapter) -> Any:
        """Make this one call through `adapter`, and return its result or its gradients."""
        if self.inputs:
            return adapter.vjp(*self)
        return adapter.call(self.function, self.args, self.kwargs)


BatchFunction = Callable[[Sequence[BatchCall]], Sequence[Any]]
"""Makes the calls of a batch, and returns the result of each."""


class BatchingAdapter(Adapter, Protocol):
    """The further methods of an adapter that declares `batched_compile_seconds`."""

    def can_batch(self, call: BatchCall) -> bool:
        """Return False, or raise, if `call` would fail its batch. It may overwrite the operands."""

    def compile_batch(self, calls: Sequence[BatchCall]) -> BatchFunction:
        """Return a function that runs all of `calls` as one program.

        It is called several times, with calls that differ from `calls` only in their elements.
        """
