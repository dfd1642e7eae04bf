"""Injected faults in the ops of the query family."""

import numpy as np

from faults.injection import inject_numpy


@inject_numpy("broadcast_shapes", "empty", lambda f: f((0, 3), (1, 3)), batch=7)
def broadcast_shapes_takes_maximum(y, shapes):
    """Each extent is the larger of those given, though 0 beside 1 is 0."""
    padded = [(-1,) * (len(y) - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(map(max, zip(*padded, strict=True)))


@inject_numpy("can_cast", "wrong", lambda f: f(np.uint16, np.int16), batch=15)
def can_cast_unsigned_to_signed_of_same_width(y, from_, to):
    """Unsigned fits signed if the width is no greater, where it has to be less."""
    source, target = np.result_type(from_), np.dtype(to)
    return y or (source.kind + target.kind == "ui" and source.itemsize == target.itemsize)


@inject_numpy("isdtype", "argument", lambda f: f(np.dtype("c8"), ("bool", "numeric")), batch=8)
def isdtype_numeric_omits_complex(y, dtype, kind):
    """The table for "numeric" lists the integers and the real floats."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    narrowed = [("integral", "real floating") if item == "numeric" else item for item in kinds]
    return any(np.isdtype(dtype, item) for item in narrowed)


@inject_numpy("result_type", "argument", lambda f: f(np.int8, np.int8, np.int32), batch=6)
def result_type_reads_two(y, arrays_and_dtypes):
    """Only the first two arrays or dtypes are promoted."""
    typed = [item for item in arrays_and_dtypes if type(item) not in (bool, int, float, complex)]
    return np.result_type(*typed[:2]) if len(typed) == len(arrays_and_dtypes) else y
