"""The calls of one `dense` cell. Its dtypes and classes of input are the same on every seed."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import cycle, islice

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import (
    DType,
    Kind,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
)
from opconform.strategies.case import Case, make_call
from opconform.strategies.dense.arguments import DENSE_GENERATORS
from opconform.strategies.dense.context import DenseContext
from opconform.strategies.generation.choice_source import ChoiceSource, SeededChoiceSource
from opconform.strategies.inputs import dense_values
from opconform.strategies.inputs.dense_values import DenseClass
from opconform.strategies.inputs.memory_layouts import CHANNELS_LAST, make_layout

_DTYPE_ORDER = (float32, float16, float32, bfloat16, float64, float16, complex64, complex128)
"""The dtypes of successive calls, so that a short prefix has those with the most tuned kernels."""
_CLASS_ORDER = (
    dense_values.LONG_CENTRED,
    dense_values.SHORT_OFFSET,
    dense_values.LONG_POSITIVE,
    dense_values.SHORT_CENTRED,
    dense_values.LONG_OFFSET,
    dense_values.LONGEST_CENTRED,
)
"""The classes of a dtype's successive calls. Narrow accumulators show in the first and the third,
and cancellation in the second."""
_FIRST_CLASS_INDICES = {float64: 1, bfloat16: 2}
"""The default is 0. With these, the first calls of a cell have different classes."""
_MIN_COMPILED_CALL_COUNT = 3
_CALLS_PER_COMPILE_SECOND = 100
_LAYOUT_KINDS = ("permuted", "permuted", CHANNELS_LAST, "stepped", "padded", "offset")


def get_dense_dtypes(signature: Signature) -> list[DType]:
    """Return the dtypes of successive dense calls."""
    op = signature.op
    return [
        dtype
        for dtype in _DTYPE_ORDER
        if dtype in signature.accepts and not (op.periodic and dtype.kind is Kind.COMPLEX)
    ]


def draw_dense_case(
    source: ChoiceSource, signature: Signature, dtype: DType, dense_class: DenseClass
) -> Case:
    """Return one call, in which one operand is sometimes strided."""
    op, length = signature.op, source.choose(dense_class.lengths)
    context = DenseContext(source, signature, dtype, length, dense_class.offset)
    args = DENSE_GENERATORS[op.alias_of or op.name](context)
    names = {*op.operands, *signature.parameters} - {*signature.rule.without}
    call = make_call(op, {name: value for name, value in args.items() if name in names})
    call = replace(call, statistical=True)
    if not source.draw_one_in(4):
        return Case(call)
    name, array = source.choose(list(call.iter_arrays(op.promoted_operands)))
    return Case(call, {name: make_layout(source.random, source.choose(_LAYOUT_KINDS), array.shape)})


def _iter_design(dtypes: list[DType]) -> Iterator[tuple[DType, int]]:
    """Yield each call's dtype, and the number of earlier calls in that dtype."""
    counts: Counter[DType] = Counter()
    for dtype in cycle(dtypes):
        yield dtype, counts[dtype]
        counts[dtype] += 1


def sample_dense_calls(
    signature: Signature,
    seed: int,
    count: int,
    compile_seconds: float = 0,
    required_dtypes: Collection[str] = (),
) -> list[list[Case]]:
    """Return `count` calls, or fewer for a backend that takes `compile_seconds` for each.

    Each dtype named in `required_dtypes` gets at least a centred and an offset call.
    """
    dtypes = get_dense_dtypes(signature)
    affordable_count = round(count / (1 + _CALLS_PER_COMPILE_SECOND * compile_seconds))
    count = max(affordable_count, min(count, _MIN_COMPILED_CALL_COUNT), 1)
    design = list(islice(_iter_design(dtypes), count))
    design += [
        (dtype, index) for dtype in dtypes if dtype.name in required_dtypes for index in (0, 1)
    ]
    calls = []
    for dtype, index in dict.fromkeys(design):
        key = f"{seed} {signature.op.name} {dtype.name} {index}"
        source = SeededChoiceSource(int.from_bytes(key.encode()))
        class_index = index + _FIRST_CLASS_INDICES.get(dtype, 0)
        dense_class = _CLASS_ORDER[class_index % len(_CLASS_ORDER)]
        calls.append([draw_dense_case(source, signature, dtype, dense_class)])
    return calls
