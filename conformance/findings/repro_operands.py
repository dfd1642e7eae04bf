"""Source code that rebuilds a request's operands in a reproduction script."""

import base64
import zlib
from typing import Any

import numpy as np

from opconform.backends.repro_templates import ReproTemplates
from opconform.backends.worker.protocol import Operand
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array

_MAX_LISTED_ELEMENTS = 48


def format_literal(value: Any) -> str:
    """Return source code for `value` that preserves the signs of zeros and NaNs."""
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    if isinstance(value, list):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, float) and value != value:
        return "-nan" if np.signbit(value) else "nan"
    return repr(value)


def format_dtype(templates: ReproTemplates, dtype: DType) -> str:
    namespace = templates.namespace
    return f'np.dtype("{dtype}")' if namespace == "np" else f"{namespace}.{dtype}"


def write_operand(templates: ReproTemplates, name: str, operand: Operand) -> list[str]:
    """Return statements that assign the storage to `<name>_storage`, and its view to `name`."""
    xp, storage, dtype = templates.namespace, f"{name}_storage", operand.storage.dtype
    lines = _write_numpy_vector(storage, operand.storage)
    if templates.vector:
        lines.append(f"{storage} = {templates.vector.format(array=storage, dtype=dtype)}")
    elif xp != "np" or dtype.is_extension:
        lines.append(f"{storage} = {xp}.asarray({storage}, dtype={format_dtype(templates, dtype)})")
    view, assignments = storage, []
    for step, argument in operand.steps:
        if step == "getitem" and step not in templates.steps:
            view += f"[{', '.join(map(_format_slice, argument))}]"
        elif step == "setitem":
            index, value = argument
            assignments.append(f"{name}{list(index)} = {value}")
        else:
            view = templates.steps[step].format(xp=xp, array=view, argument=argument)
    return [*lines, f"{name} = {view}", *assignments]


def _format_slice(index: slice) -> str:
    return f"{index.start}:{index.stop}" + (f":{index.step}" if index.step != 1 else "")


def _write_numpy_vector(name: str, storage: Array) -> list[str]:
    """Write the elements as a list, as a constant with exceptions, or else compressed."""
    flat = storage.flat.astype(np.float32) if storage.dtype.is_extension else storage.flat
    dtype = f'"{flat.dtype}"'
    if flat.size <= _MAX_LISTED_ELEMENTS:
        return [f"{name} = np.array({format_literal(flat.tolist())}, {dtype})"]
    bits, middle = flat.view(f"V{flat.itemsize}"), flat.size // 2
    outlier_indices = np.flatnonzero(bits != bits[middle])
    if outlier_indices.size <= _MAX_LISTED_ELEMENTS // 2:
        lines = [f"{name} = np.full({flat.size}, {format_literal(flat[middle].item())}, {dtype})"]
        if outlier_indices.size:
            outliers = format_literal(flat[outlier_indices].tolist())
            lines.append(f"{name}[{outlier_indices.tolist()}] = {outliers}")
        return lines
    encoded = base64.b64encode(zlib.compress(flat.tobytes())).decode()
    return [
        f'{name} = np.frombuffer(zlib.decompress(base64.b64decode("{encoded}")), {dtype}).copy()'
    ]
