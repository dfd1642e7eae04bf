"""Rounding to float8, which is part of a reference's meaning and not an error that it makes.

Modelled as noise, a cast to float8 would allow a third of each value. As a decision, it allows the
other neighbour only where the error of its operand reaches a rounding boundary.
"""

import operator
from dataclasses import replace
from functools import partial

from opconform.oracle.programs.graph import Kind, Node, Program, Rule, Value
from opconform.oracle.programs.rules import DECISION
from opconform.oracle.traits import TENSOR_CORE_FLOAT8_BITS

_EXACT_KINDS = (Kind.VIEW, Kind.EXACT, Kind.DECISION)
_DEQUANTIZING_KINDS = (Kind.VIEW, Kind.EXACT, Kind.CAST, Kind.PRODUCT)
_SHARED_ERROR = Rule(Kind.POINTWISE, ulps=3)
_EXACT_PRODUCT = Rule(Kind.PRODUCT, exponents=(1, 1))


def _is_float8(value: Value) -> bool:
    return value.dtype.startswith("float8")


def _add_shared_error(program: Program, operand: int) -> int:
    """Return `operand` times an inexact 1, and so with an error that all its elements share.

    The rounded reciprocal of a scale is such an error, and it moves every tie in one direction.
    """
    one = program.add_constant(program.library.import_array(1.0))
    (factor,) = program.add_node("scale", _SHARED_ERROR, abs, [one], [Value((), "float32")])
    result = program.values[operand]
    return program.add_node("scale", _EXACT_PRODUCT, operator.mul, [operand, factor], [result])[0]


def model_quantization(program: Program) -> Program:
    """Return `program` with each float8 result computed in float32, and then really rounded.

    A gradient is left as it is: autograd rounds it to the dtype of its operand, which a kernel
    need not do. On tensor cores, a product of float8 matrices gets their narrow accumulator.
    """
    quantized = {index for index, value in enumerate(program.values) if _is_float8(value)}
    if not quantized:
        return program
    forward_nodes = program.find_forward_nodes()
    result = replace(program, values=[*program.values], constants={**program.constants}, nodes=[])
    computed: set[int] = set()
    for node in program.nodes:
        kind, value = node.rule.kind, program.values[node.results[0]]
        is_quantized = [operand in quantized for operand in node.operands]
        if kind in _DEQUANTIZING_KINDS and any(is_quantized):
            quantized.update(node.results)
        if kind not in (*_EXACT_KINDS, Kind.CAST) or not computed.isdisjoint(node.operands):
            computed.update(node.results)
        if kind is Kind.CONTRACTION and program.tensor_cores and all(is_quantized):
            truncation = 2.0 ** (1 - TENSOR_CORE_FLOAT8_BITS)
            result.nodes.append(replace(node, rule=replace(node.rule, truncation=truncation)))
        else:
            result.nodes.append(node)
        if _is_float8(value) and kind not in _EXACT_KINDS and node.results in forward_nodes:
            wide = (result.add_value(value.shape, "float32"),)
            result.nodes[-1] = replace(result.nodes[-1], results=wide)
            if node.results[0] in computed:
                wide = (_add_shared_error(result, wide[0]),)
            round_to_format = partial(program.library.round_to, dtype=value.dtype)
            result.nodes.append(Node("quantize", DECISION, round_to_format, wide, node.results))
    return result
