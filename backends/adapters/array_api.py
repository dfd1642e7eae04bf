"""The adapter for any module that follows the Array API, NumPy among them."""

import builtins
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.call_wrappers import CALL_WRAPPERS
from opconform.backends.repro_templates import ReproTemplates
from opconform.oracle.dtypes import ALL, FLOAT8, DType, DTypes, float64, int64
from opconform.oracle.traits import Traits

_PYTHON_MODULES = {"operator": operator, "builtins": builtins}
_ELEMENTS_TEMPLATE = (
    '(np.from_dlpack if hasattr(array, "__dlpack__") else np.asarray)(array).reshape(-1).tolist()'
)


class ModuleAdapter:
    """Calls the functions of the module `xp` directly, not through `__array_namespace__()`."""

    def __init__(self, xp: ModuleType | Any, dialect: str) -> None:
        self.xp = xp
        self.dialect = dialect

    def declare(self) -> Declaration:
        xp, name = self.xp, self.xp.__name__
        # NumPy cannot import an extension dtype, such as bfloat16, over DLPack.
        dtypes = tuple(dtype for dtype in ALL if not dtype.is_extension and hasattr(xp, dtype.name))
        traits, device = Traits(), "cpu"
        if hasattr(xp, "__array_namespace_info__"):
            dtypes = _read_dtypes(self, dtypes)
            traits, device = _read_traits(self, dtypes), _read_device(self)
        package = sys.modules.get(name.partition(".")[0])
        version = getattr(xp, "__version__", None) or getattr(package, "__version__", None)
        version = version or next(
            (distribution.version for distribution in distributions(name=name)), "unknown"
        )
        templates = ReproTemplates(f"import {name} as xp", "xp", _ELEMENTS_TEMPLATE, lazy=True)
        if xp is np:
            templates = ReproTemplates("", "np", "np.ravel(array).tolist()")
        standard = getattr(xp, "__array_api_version__", None)
        return Declaration(
            str(version),
            device,
            self.dialect,
            dtypes,
            traits,
            templates,
            standard=standard and str(standard),
        )

    def function(self, name: str) -> Any:
        """Return the function `name` of the library, of `operator` or of `builtins`.

        The form "wrapper:name" passes that function to a function of `call_wrappers.py`.
        """
        wrapper, _, name = name.rpartition(":")
        module, _, attribute = name.partition(".")
        if module in _PYTHON_MODULES:
            function = getattr(_PYTHON_MODULES[module], attribute)
        else:
            function = attrgetter(name)(self.xp) if name else None
        return partial(CALL_WRAPPERS[wrapper], self.xp, function) if wrapper else function

    def dtypes(self, function: str) -> DTypes:
        try:
            return ALL + FLOAT8 if callable(self.function(function)) else ()
        except AttributeError:
            return ()

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.xp, dtype.name)

    def from_numpy(self, vector: NDArray[Any], dtype: DType) -> Any:
        return self.xp.asarray(vector, dtype=self.dtype(dtype))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if isinstance(array, np.ndarray | np.generic) or not hasattr(array, "__dlpack__"):
            return np.asarray(array)
        return np.from_dlpack(array)

    def strides(self, array: Any) -> Sequence[int]:
        exported = self.to_numpy(array)
        return [stride // exported.itemsize for stride in exported.strides]

    def view(self, array: Any, step: str, argument: Any) -> Any:
        if step == "getitem":
            return array[argument]
        if step == "setitem":
            array[argument[0]] = argument[1]
            return array
        if step == "copy":
            return self.xp.asarray(array, copy=True)
        if step == "flip":
            return self.xp.flip(array, axis=argument)
        return getattr(self.xp, step)(array, argument)

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function.startswith("."):
            return getattr(args[0], function[1:])(*args[1:], **kwargs)
        return self.function(function)(*args, **kwargs)

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        raise NotImplementedError("the Array API has no gradients")

    def path(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        raise NotImplementedError("the Array API has no foreach ops")


def _inspect_namespace(adapter: ModuleAdapter, method: str) -> Any:
    return getattr(adapter.xp.__array_namespace_info__(), method)()


# A fault in `__array_namespace_info__` is a finding of the op with that name. It must not end the
# run, so each of the following has a default for whatever the library fails to report.


def _read_dtypes(adapter: ModuleAdapter, candidates: DTypes) -> DTypes:
    with suppress(Exception):
        listed = _inspect_namespace(adapter, "dtypes")
        if any(dtype.name in listed for dtype in candidates):
            return tuple(dtype for dtype in candidates if dtype.name in listed or dtype.is_half)
    return candidates


def _read_default_dtype(
    adapter: ModuleAdapter, dtypes: DTypes, kind: str, example: float, default: DType
) -> DType:
    """Return the library's default dtype of `kind`, or else the dtype of `asarray(example)`."""

    def find_dtype(native: Any) -> DType:
        return next(dtype for dtype in dtypes if adapter.dtype(dtype) == native)

    with suppress(Exception):
        return find_dtype(_inspect_namespace(adapter, "default_dtypes")[kind])
    with suppress(Exception):
        return find_dtype(adapter.xp.asarray(example).dtype)
    return default


def _read_traits(adapter: ModuleAdapter, dtypes: DTypes) -> Traits:
    traits = Traits(
        default_integer=_read_default_dtype(adapter, dtypes, "integral", 0, int64),
        default_index=_read_default_dtype(adapter, dtypes, "indexing", 0, int64),
        default_floating=_read_default_dtype(adapter, dtypes, "real floating", 0.0, float64),
    )
    with suppress(Exception):
        capabilities = _inspect_namespace(adapter, "capabilities")
        traits = replace(
            traits,
            boolean_indexing=bool(capabilities.get("boolean indexing", True)),
            data_dependent_shapes=bool(capabilities.get("data-dependent shapes", True)),
        )
        traits = replace(traits, max_rank=operator.index(capabilities["max dimensions"]))
    return traits


def _read_device(adapter: ModuleAdapter) -> str:
    with suppress(Exception):
        # Python's default `repr` has an address, which would differ between shards of one run.
        device = str(_inspect_namespace(adapter, "default_device") or "cpu")
        return re.sub(r" object at 0x[0-9a-f]+", "", device)
    return "cpu"


NUMPY_ADAPTER = ModuleAdapter(np, "numpy")
"""The reference for the results of view operations."""
