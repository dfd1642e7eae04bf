"""Pickles a user's kernel, with its closure and globals, for the worker process."""

import io
import pickle
import runpy
import sys
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import cloudpickle

from opconform.backends.adapters.user_kernel import Kernel


@cache
def _load_file_globals(path: str) -> dict[str, Any]:
    return runpy.run_path(path)


def _load_global(path: str, name: str) -> Any:
    return _load_file_globals(path)[name]


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles compiled callables, such as Triton's, as instructions to run their file again."""

    def __init__(self, file: io.BytesIO, module_globals: dict[str, Any]) -> None:
        super().__init__(file)
        picklable_types = (FunctionType, type, partial)
        self._compiled = {
            id(value): (module_globals["__file__"], name)
            for name, value in module_globals.items()
            if callable(value) and not isinstance(value, picklable_types)
        }

    def reducer_override(self, obj: Any) -> Any:
        location = self._compiled.get(id(obj))
        return (_load_global, location) if location else super().reducer_override(obj)


def pickle_kernel(kernel: Kernel) -> bytes | None:
    """Return `kernel` pickled, or None if it cannot be pickled.

    The user's module is pickled by value, since it may be a test file that the worker cannot
    import.
    """
    function, file = getattr(kernel.function, "func", kernel.function), io.BytesIO()
    # `Function.apply` is defined by torch, and its class by the user.
    function = function.__self__ if isinstance(function, MethodType) else function
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    is_user_module = "-packages" not in (getattr(module, "__file__", None) or "-packages")
    # A script would call `check` again if it were run again.
    module_globals = (
        vars(module) if module and is_user_module and module.__name__ != "__main__" else {}
    )
    try:
        if is_user_module:
            cloudpickle.register_pickle_by_value(module)
        _KernelPickler(file, module_globals).dump(kernel)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError):
        return None
    finally:
        if is_user_module:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
