"""Loads a backend by name: a built-in one, an entry point, a module or an adapter file."""

import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from opconform.backends.adapter import Adapter
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.library import Library
from opconform.oracle.errors import UnknownNameError

NAMED_BACKENDS = {
    "strict": ("array_api_strict", "array-api"),
    "numpy": ("numpy", "numpy"),
    "torch": ("torch", "torch"),
    "torch:cuda": ("torch", "torch"),
    "torch-compile": ("torch", "torch"),
    "jax": ("jax", "jax"),
    "jax:gpu": ("jax", "jax"),
    "cupy": ("cupy", "cupy"),
    "scipy": ("scipy.special", "scipy"),
    "builtin": ("numpy", "reference"),
    "builtin:gpu": ("cupy", "reference"),
    "oracle": ("numpy", "reference"),
}
"""The module that each backend needs, and its dialect."""

_ADAPTER_CLASSES = {
    "torch": "adapters.torch.adapter:TorchAdapter",
    "torch-compile": "adapters.torch.compiled:CompileAdapter",
    "jax": "adapters.jax.adapter:JaxAdapter",
    "cupy": "adapters.cupy:CupyAdapter",
    "scipy": "adapters.scipy:ScipyAdapter",
    "builtin": "builtin:BuiltinAdapter",
    "oracle": "oracle:OracleAdapter",
}
_LAZY_IMPORTS = {"numpy": "numpy.fft", "torch": "torch.fx.experimental.symbolic_shapes"}
"""The module that a library imports only during a call. Preloading it saves an import per child."""
_FORWARD_MODE_IMPORTS = {"torch": ("torch._decomp.decompositions_for_jvp", "torch._dynamo")}
ENTRY_POINT_GROUP = "opconform.backends"


class BackendError(Exception):
    """A backend that cannot be used at all."""


def get_backend_family(name: str) -> str | None:
    """Return `name` if it is a named backend, its prefix for a torch device, and otherwise None."""
    library = name.partition(":")[0]
    return (
        name
        if name in NAMED_BACKENDS
        else library
        if library in ("torch", "torch-compile")
        else None
    )


def normalize_backend_name(name: str) -> str:
    """Return the canonical name of a named backend in any letter case, or else `name` stripped."""
    name = name.strip()
    if name == "array_api_strict":
        return "strict"
    return name.lower() if get_backend_family(name.lower()) else name


def get_default_dialect(name: str) -> str:
    """Return the dialect of a named backend or a module. A user's adapter declares its dialect."""
    return NAMED_BACKENDS.get(get_backend_family(name) or "", (name, "array-api"))[1]


def _make_load_error(action: str, error: BaseException) -> BackendError:
    """Return the error for a failed `action`, with the line number in any file that it names."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in action
    ]
    location = f" in line {frames[-1].lineno}" if frames else ""
    return BackendError(f"{action} failed{location}: {type(error).__name__}: {error}")


def _load_adapter_file(path: Path) -> Any:
    """Execute the file `path`, and return its `adapter`."""
    if not path.is_file():
        raise BackendError(f"there is no adapter file {path}; `opconform new-backend` writes one")
    # The file may import a library from its directory, which goes last so that it shadows nothing.
    sys.path.append(str(path.parent.resolve()))
    try:
        namespace = runpy.run_path(str(path), run_name=f"{path.stem}_adapter")
    except (Exception, SystemExit) as error:
        raise _make_load_error(f"loading {path}", error) from error
    if not callable(factory := namespace.get("adapter")):
        raise BackendError(
            f"{path} must define `adapter`, a class or function that makes one. "
            f"If it is an Array API module, leave out the .py"
        )
    return factory


def _load_entry_point(entry_point: EntryPoint) -> Any:
    try:
        return entry_point.load()
    except (Exception, SystemExit) as error:
        raise _make_load_error(
            f"loading the entry point {entry_point.name} = {entry_point.value}", error
        ) from error


def _make_user_adapter(factory: Callable[..., Any], name: str, dialect: str | None) -> Adapter:
    adapter = factory(dialect=dialect) if dialect else factory()
    if isinstance(adapter, Library):
        adapter.loaded_as = name
    return cast(Adapter, adapter)


def get_forward_mode_imports(name: str) -> tuple[str, ...]:
    """Return the modules that backend `name` imports during its first call in forward mode."""
    return _FORWARD_MODE_IMPORTS.get(get_backend_family(name) or "", ())


def _import_library(module_name: str) -> Any:
    try:
        xp = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise _make_load_error(f"importing {module_name}", error) from error
    for library, lazy_module in _LAZY_IMPORTS.items():
        if library in sys.modules:
            with suppress(ImportError):
                import_module(lazy_module)
    return xp


def load(name: str, dialect: str | None) -> Callable[[], Adapter]:
    """Import the modules of backend `name`, and return a factory of its adapter.

    Nothing is computed and no device is initialized, so that the process can still fork.
    """
    if name.endswith(".py"):
        path = Path(name)
        return partial(_make_user_adapter, _load_adapter_file(path), str(path.resolve()), dialect)
    family = get_backend_family(name)
    plugins = {} if family else {p.name: p for p in entry_points(group=ENTRY_POINT_GROUP)}
    if name in plugins:
        return partial(_make_user_adapter, _load_entry_point(plugins[name]), name, dialect)

    module_name = NAMED_BACKENDS[family][0] if family else name
    dialect = dialect or get_default_dialect(name)
    package = module_name.partition(".")[0]
    if not (all(part.isidentifier() for part in module_name.split(".")) and find_spec(package)):
        if family:
            raise BackendError(f"backend {name!r} needs {package}, which is not installed")
        unknown = UnknownNameError("backend", name, [*NAMED_BACKENDS, *plugins])
        raise BackendError(f"{unknown}, and no module has that name")
    xp = _import_library(module_name)

    library, _, device = name.partition(":")
    if family and library in _ADAPTER_CLASSES:
        adapter_class = resolve_name(f"opconform.backends.{_ADAPTER_CLASSES[library]}")
        if library == "torch-compile":
            adapter_class.initialize_compiler()
        if library == "builtin":
            return partial(adapter_class, dialect, xp)
        return partial(adapter_class, dialect, *([device] if device else []))
    if missing := [function for function in ("asarray", "reshape") if not hasattr(xp, function)]:
        hint = f". For an adapter file, write {module_name}.py" if hasattr(xp, "adapter") else ""
        raise BackendError(
            f"{module_name} is not an Array API module: it has no {missing[0]}{hint}"
        )
    return partial(ModuleAdapter, xp, dialect)
