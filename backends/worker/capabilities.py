"""Probes what a backend supports, inside the worker process."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from opconform.backends.adapter import Adapter, AdapterError
from opconform.backends.adapter_validation import (
    call_adapter_method,
    get_declaration,
    validate_adapter,
)
from opconform.backends.library import Library
from opconform.backends.worker.protocol import BackendCapabilities
from opconform.oracle.dtypes import DType


def _probe_views(adapter: Adapter, dtype: DType) -> tuple[bool, bool]:
    """Return whether views share memory, and whether `to_numpy` preserves that sharing."""
    has_views = can_detect_aliasing = False
    # A library with immutable arrays raises here, and has no observable views.
    with suppress(Exception):
        base = adapter.from_numpy(np.zeros(4, dtype.numpy), dtype)
        view = adapter.view(base, "getitem", (slice(0, 4, 2),))
        adapter.to_numpy(view)  # a lazy library would otherwise read it only after the write
        base[...] = adapter.from_numpy(np.ones(4, dtype.numpy), dtype)
        has_views = bool(adapter.to_numpy(view).all())
        can_detect_aliasing = np.may_share_memory(adapter.to_numpy(base), adapter.to_numpy(view))
    return has_views, can_detect_aliasing


def probe_capabilities(
    adapter: Adapter, functions: Collection[str], thorough: bool
) -> BackendCapabilities:
    """Validate `adapter`, and find which of `functions` it has. Raises AdapterError."""
    declaration = get_declaration(adapter)
    adapter_checks = list(validate_adapter(adapter, declaration, thorough=thorough))
    excluded_functions = set()
    if isinstance(adapter, Library) and functions:
        adapter.check_names(functions)
        excluded_functions = set(filter(adapter.excludes_function, functions))
    has_views, can_detect_aliasing = _probe_views(adapter, declaration.dtypes[0])
    dtypes_by_function = {}
    for name in functions:
        if not isinstance(dtypes := call_adapter_method(adapter, "dtypes", name), Collection):
            raise AdapterError(f"`dtypes` returned {dtypes!r}; return a tuple of dtypes, or ()")
        if supported := tuple(dtype for dtype in dtypes if dtype in declaration.dtypes):
            dtypes_by_function[name] = supported
    return BackendCapabilities(
        declaration,
        dtypes_by_function,
        has_views,
        can_detect_aliasing,
        adapter_checks,
        excluded_functions,
    )
