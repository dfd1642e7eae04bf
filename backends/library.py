"""`Library`: an adapter configured by class attributes, for a library that resembles NumPy."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from operator import attrgetter
from typing import Any, ClassVar

from opconform.backends.adapter import AdapterError, BatchCall, Declaration
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.repro_templates import ReproTemplates
from opconform.oracle.dtypes import DTypes, as_dtype
from opconform.oracle.errors import UnknownNameError
from opconform.oracle.traits import Traits

_VIEW_STEPS = ("getitem", "reshape", "permute_dims", "flip", "broadcast_to", "copy")


class _RenamingNamespace:
    """Exposes the library's functions, dtypes and keywords under the dialect's names."""

    def __init__(self, library: "Library", prefix: str = "") -> None:
        self._library, self._prefix = library, prefix

    def __getattr__(self, name: str) -> Any:
        library, name = self._library, self._prefix + name
        if name in ("linalg", "fft", "nn", "nn.functional"):
            return _RenamingNamespace(library, f"{name}.")
        target = library.names.get(name, name)
        attribute = attrgetter(target)(library.module) if isinstance(target, str) else target
        if not (keywords := library.keywords.get(name)):
            return attribute
        return lambda *args, **kwargs: attribute(
            *args, **{keywords.get(k, k): kwargs[k] for k in kwargs}
        )


class Library(ModuleAdapter):
    """Subclass it as `adapter` and set the attributes that apply, with the dialect's names."""

    module: ClassVar[Any]
    dialect = "array-api"
    only_dtypes: ClassVar[Collection[str] | None] = None
    only_ops: ClassVar[Collection[str] | None] = None
    without_ops: ClassVar[Collection[str]] = ()
    names: ClassVar[Mapping[str, str | Callable[..., Any] | Any]] = {}
    """Maps a function or dtype to its name in `module`, or to the object itself."""
    keywords: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """Maps a function to {the dialect's keyword: the library's keyword}."""
    traits: ClassVar[Traits | None] = None
    fallbacks: ClassVar[Collection[str]] = ()
    """The functions that have no native kernel."""
    device: ClassVar[str] = ""
    strided: ClassVar[bool] = False
    compile_seconds: ClassVar[float] = 0
    batched_compile_seconds: ClassVar[float] = 0
    """If set, the subclass defines `compile_batch`."""
    slow_start: ClassVar[bool] = False

    loaded_as = ""
    """The backend name with which a reproduction script loads this adapter."""

    def __init__(self, dialect: str | None = None) -> None:
        if not hasattr(getattr(self, "module", None), "__name__"):
            raise AdapterError(
                "`module` is not set to a module; add a line such as `module = numpy`"
            )
        valid_names = [*Library.__annotations__, "dialect"]
        for name in vars(type(self)).keys() - {*valid_names, *dir(Library)}:
            if nearest := get_close_matches(name, valid_names, n=1, cutoff=0.85):
                raise AdapterError(
                    f"it sets `{name}`, which nothing reads; rename it `{nearest[0]}`"
                )
        for name in ("only_dtypes", "only_ops", "without_ops", "fallbacks"):
            if isinstance(getattr(self, name), str):
                raise AdapterError(f"`{name}` is one string; make it a list of names")
        super().__init__(_RenamingNamespace(self), dialect or self.dialect)
        self._last_function = ""

    def declare(self) -> Declaration:
        declaration = super().declare()
        dtypes = declaration.dtypes if self.only_dtypes is None else map(as_dtype, self.only_dtypes)
        load_expression = f"catalog.load({self.loaded_as!r}, {self.dialect!r})()"
        templates = ReproTemplates(
            imports="from opconform.backends import catalog\n"
            "from opconform.oracle.dtypes import as_dtype\n\n"
            "sys.path.append(sys.path.pop(0))  # an adapter file here must not shadow a library\n"
            f"library = {load_expression}\nxp = library.xp",
            namespace="xp",
            lazy=True,
            elements="library.to_numpy(array).reshape(-1).tolist()",
            steps={
                step: f'library.view({{array}}, "{step}", {{argument}})' for step in _VIEW_STEPS
            },
            call='library.call("{function}", [{positional}], dict({keywords}))',
            vector='library.from_numpy({array}, as_dtype("{dtype}"))',
        )
        return replace(
            declaration,
            device=self.device or declaration.device,
            dtypes=tuple(dtypes),
            traits=self.traits or declaration.traits,
            phrases=templates,
            strided=self.strided,
            compile_seconds=self.compile_seconds,
            batched_compile_seconds=self.batched_compile_seconds,
            slow_start=self.slow_start,
        )

    def check_names(self, functions: Collection[str]) -> None:
        """Raise AdapterError for a declared name that is not in `functions`, or not in `module`."""
        valid = {_strip_call_wrapper(function) for function in functions}
        for name in ("only_ops", "without_ops", "fallbacks", "keywords"):
            for function in set(getattr(self, name) or ()) - valid:
                raise AdapterError(
                    f"`{name}` has an {UnknownNameError('function', function, valid)}"
                )
        for name, target in self.names.items():
            try:
                attrgetter(name)(self.xp)
            except AttributeError:
                raise AdapterError(
                    f"`names` has {target!r} for {name}; the module lacks it"
                ) from None

    def excludes_function(self, function: str) -> bool:
        """Return whether `only_ops` or `without_ops` excludes `function`."""
        name = _strip_call_wrapper(function)
        return name in self.without_ops or not (self.only_ops is None or name in self.only_ops)

    def dtypes(self, function: str) -> DTypes:
        return () if self.excludes_function(function) else super().dtypes(function)

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._last_function = _strip_call_wrapper(function)
        return super().call(function, args, kwargs)

    def can_batch(self, call: BatchCall) -> bool:
        return _strip_call_wrapper(call.function) not in self.fallbacks

    def fell_back(self) -> bool:
        return self._last_function in self.fallbacks


def _strip_call_wrapper(function: str) -> str:
    """Return `name` for "wrapper:name", and `wrapper` for "wrapper:"."""
    wrapper, _, name = function.rpartition(":")
    return name or wrapper
