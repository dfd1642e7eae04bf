"""Converting cases to and from the JSON that a results file stores for `opconform replay`."""

import base64
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.oracle.dtypes import DType, as_dtype
from opconform.oracle.evaluation.call import Call, Gradient, Out
from opconform.oracle.modes import Mode
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import Case
from opconform.strategies.inputs.memory_layouts import AxisLayout, Layout


def encode_value(value: Any) -> Any:
    """Tag each type that JSON lacks. Floats are text, since JSON has no NaN or infinity."""
    if isinstance(value, Array):
        data = base64.b64encode(zlib.compress(value.flat.tobytes())).decode()
        return {"array": value.dtype.name, "shape": list(value.shape), "data": data}
    if isinstance(value, DType):
        return {"dtype": value.name}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if value is ...:
        return {"ellipsis": True}
    if isinstance(value, float | complex):
        return {type(value).__name__: repr(value)}
    return list(map(encode_value, value)) if isinstance(value, tuple) else value


def decode_value(value: Any) -> Any:
    match value:
        case {"array": name, "shape": shape, "data": data}:
            dtype = as_dtype(name)
            flat = np.frombuffer(zlib.decompress(base64.b64decode(data)), dtype.numpy)
            return Array(dtype, tuple(shape), flat)
        case {"dtype": name}:
            return as_dtype(name)
        case {"slice": parts}:
            return slice(*parts)
        case {"ellipsis": _}:
            return ...
        case {"float": text}:
            return float(text)
        case {"complex": text}:
            return complex(text)
        case list():
            return tuple(map(decode_value, value))
    return value


def encode_case(case: Case) -> dict[str, Any]:
    """Return `case` as JSON values. The keys, `Layout`'s fields included, are a stored format."""
    call, out, gradient = case.call, case.call.out, case.call.gradient
    return {
        "op": call.op,
        "args": {name: encode_value(value) for name, value in call.args.items()},
        "out": out and encode_value((out.dtype, out.output, out.fit, out.overlap, out.overlapped)),
        "inplace": call.inplace,
        "gradient": gradient
        and encode_value((gradient.inputs, gradient.values, gradient.repeated)),
        "mode": gradient and [gradient.mode.value, gradient.varies_seeds],
        "statistical": call.statistical,
        "layouts": {name: layout._asdict() for name, layout in case.layouts.items()},
    }


def decode_case(stored: dict[str, Any]) -> Case:
    """Invert `encode_case`."""
    args = {name: decode_value(value) for name, value in stored["args"].items()}
    out = stored["out"] and Out(*decode_value(stored["out"]))
    layouts = {
        name: Layout(**fields | {"runs": tuple(AxisLayout(*axis) for axis in fields["runs"])})
        for name, fields in stored["layouts"].items()
    }
    gradient = stored["gradient"] and Gradient(*decode_value(stored["gradient"]))
    if gradient and stored.get("mode"):
        mode, varies_seeds = stored["mode"]
        gradient = replace(gradient, mode=Mode(mode), varies_seeds=varies_seeds)
    statistical = stored.get("statistical", False)
    return Case(Call(stored["op"], args, out, stored["inplace"], gradient, statistical), layouts)
