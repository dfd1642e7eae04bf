"""Gradients of elementwise ops at extreme magnitudes, which random operands do not reach."""

from collections.abc import Iterator
from dataclasses import replace
from math import log, sqrt
from random import Random

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, float32, float64
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import make_call

_ORDINARY_OPERAND = 1.5


def _draw_extreme_values(dtype: DType, random: Random) -> list[float]:
    """Return normal numbers of both signs at which a step of a derivative formula degenerates."""
    high, low, epsilon = dtype.max_value, dtype.smallest_normal, dtype.epsilon
    # A square or a cube overflows or underflows, or 1 + x² loses one of its terms.
    magnitudes = [high / 4, high**0.65, 4 * sqrt(high), high**0.4, 4 / epsilon, 4 / sqrt(epsilon)]
    magnitudes += [4 * low, low**0.65, sqrt(low) / 4, low**0.4, epsilon / 4, sqrt(epsilon) / 4]
    # An exponential vanishes beside 1, or its square overflows, or it overflows itself.
    magnitudes += [-0.7 * log(epsilon), -1.3 * log(epsilon), 0.6 * log(high), 1.2 * log(high)]
    return [sign * x * random.uniform(0.9, 1.1) for x in magnitudes for sign in (1, -1)]


def enumerate_extreme_gradients(signature: Signature, random: Random) -> Iterator[Call]:
    """Yield one call in each of float32 and float64, for an op with one or two operands."""
    op = signature.op
    names = op.promoted_operands
    if op.family is not ELEMENTWISE or len(names) > 2 or len(names) != len(op.operands):
        return
    options = {name: op.choices[name].valid[0] for name in op.choices if name in signature.required}
    for dtype in (float32, float64):
        if dtype not in signature.accepts:
            continue
        values = _draw_extreme_values(dtype, random)
        columns = [values]
        if len(names) == 2:
            # Both operands are extreme, and then each one alone.
            ordinary = [_ORDINARY_OPERAND] * len(values)
            similar = [x * random.uniform(0.3, 0.8) for x in values]
            columns = [values + values + ordinary, similar + ordinary + values]
        arrays = (Array.from_numpy(np.array(column, dtype.numpy)) for column in columns)
        call = make_call(op, dict(zip(names, arrays, strict=True)) | options)
        yield replace(call, gradient=Gradient(signature.get_differentiable_operands(call)))
