"""Drawing one call of an op under a scenario, with its gradient or `out=` variant."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from opconform.oracle.dialects.overlap import get_overlaps
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Call, Gradient, Out
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import ALIAS_OF_X1, Case, make_call
from opconform.strategies.dense.calls import draw_dense_case
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.layout_selection import draw_layout_cases
from opconform.strategies.generation.registry import OpStrategy, get_op_strategy
from opconform.strategies.inputs.dense_values import DENSE_CLASSES
from opconform.strategies.invalid.selection import select_mutators
from opconform.strategies.ops.generic import FAMILY_GENERATORS
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

_COTANGENT_PERIOD = 13
"""A prime, so that the repeated cotangent values align with no ordinary extent."""
_MAX_DRAW_ATTEMPTS = 4


def is_scenario_applicable(signature: Signature, scenario: Scenario) -> bool:
    """Return whether `scenario` has cases to draw for `signature`."""
    spec, strategy = SCENARIO_SPECS[scenario], get_op_strategy(signature.op)
    if scenario is Scenario.FLOAT8:
        return spec.applies_to(signature)
    if not spec.is_generated or (strategy and scenario not in strategy.scenarios):
        return False
    if spec.has_invalid_calls and not select_mutators(signature):
        return False
    return spec.applies_to(signature)


def _add_gradient(context: DrawContext, call: Call) -> Call:
    """Return `call` as a request for the gradients of some of its differentiable operands."""
    source, random = context.source, context.source.random
    names = context.signature.get_differentiable_operands(call)
    if not names:
        return call
    inputs = names
    if not source.draw_one_in(2):
        inputs = tuple(name for name in names if random.random() < 0.5)
    cotangent_values = tuple(
        round(random.gauss(0, 1), 3) if source.draw_index(8) else 0.0
        for _ in range(_COTANGENT_PERIOD)
    )
    constant_axes = source.choose(((), (), (), (-1,), (-2,), (-1, -2, -3, -4, -5)))
    inputs = inputs or (random.choice(names),)
    if context.derivative:
        # Constant seeds hide the terms that sum to zero, as those of a normalization do.
        constant_axes = constant_axes if source.draw_one_in(3) else ()
        mode = context.derivative.mode
        varies_seeds = mode.is_second_order and source.draw_one_in(2)
        gradient = Gradient(inputs, cotangent_values, constant_axes, (), mode, varies_seeds)
        return replace(call, gradient=gradient)
    if source.draw_one_in(6):
        cotangent_values = (1.0,)
    return replace(call, gradient=Gradient(inputs, cotangent_values, constant_axes))


def _add_destination(context: DrawContext, call: Call) -> Call:
    """Return `call` as an in-place call, or with an `out=` array of some dtype and shape."""
    source, signature = context.source, context.signature
    rule = signature.rule
    if rule.inplace and (not rule.out or source.draw_one_in(3)):
        first, *others = signature.op.operands
        if others and not isinstance(call.args[first], Array | tuple):
            # A Python scalar cannot be overwritten, so the operands are swapped.
            call = call.with_arguments(**{first: call.args[others[0]], others[0]: call.args[first]})
        return replace(call, inplace=True)
    if "out" in rule.needs_axis and "axis" not in call.args:
        call = call.with_arguments(axis=-1)
    if (overlaps := get_overlaps(signature)) and source.draw_one_in(4):
        overlap, overlapped = source.choose(overlaps), source.draw_index(len(signature.op.operands))
        return replace(call, out=Out(overlap=overlap, overlapped=overlapped))
    variant = source.choose((*["result dtype"] * 5, *["same kind"] * 2, "any dtype", "wrong shape"))
    output_index = source.choose((0, 0, 1))
    if variant == "wrong shape":
        fit = "empty" if signature.dialect.resizes_out else "longer"
        return replace(call, out=Out(None, output_index, fit))
    dtypes: Sequence[DType | None] = [None] if variant == "result dtype" else signature.dtypes
    if variant == "same kind":
        dtypes = [dtype for dtype in signature.dtypes if dtype.kind is context.dtype.kind]
    return replace(call, out=Out(source.choose(dtypes), output_index))


_CALL_VARIANTS = {Scenario.GRADIENT: _add_gradient, Scenario.OUT: _add_destination}


def _draw_registered_arguments(context: DrawContext, strategy: OpStrategy) -> Args:
    """Return the drawn arguments that the dialect has. Retry if it leaves them unspecified."""
    signature = context.signature
    names = {*signature.op.operands, *signature.parameters} - {*signature.rule.without}
    for _ in range(_MAX_DRAW_ATTEMPTS):
        args = {name: value for name, value in strategy.draw(context).items() if name in names}
        with suppress(Unspecified):
            with suppress(Invalid):
                signature.complete_arguments(args)
            break
    return args


def _draw_call(context: DrawContext) -> Call:
    op = context.signature.op
    if strategy := get_op_strategy(op):
        args = _draw_registered_arguments(context, strategy)
    else:
        args = FAMILY_GENERATORS[op.family](context)
    if context.spec.has_invalid_calls:
        mutate = context.source.choose_variant("invalid call", select_mutators(context.signature))
        args = mutate(context, args)
    call = make_call(op, args)
    add_variant = _CALL_VARIANTS.get(context.scenario)
    return add_variant(context, call) if add_variant else call


def _can_alias_operands(signature: Signature, call: Call) -> bool:
    """Return whether x1 could also be passed as x2."""
    x1, x2 = call.args.get("x1"), call.args.get("x2")
    if not (isinstance(x1, Array) and isinstance(x2, Array)) or call.out:
        return False
    overwrites_other_operand = call.inplace and signature.op.promoted_operands[0] != "x1"
    return (x1.dtype, x1.shape) == (x2.dtype, x2.shape) and not overwrites_other_operand


def draw_cases(context: DrawContext) -> list[Case]:
    """Return one call in several layouts, so that one result of the oracle serves them all."""
    source, signature, aliasing_odds = context.source, context.signature, context.spec.aliasing_odds
    if context.scenario is Scenario.DENSE:
        return [draw_dense_case(source, signature, context.dtype, source.choose(DENSE_CLASSES))]
    call = _draw_call(context)
    can_alias = _can_alias_operands(signature, call)
    if (
        aliasing_odds
        and can_alias
        and not signature.element_signature
        and source.draw_one_in(aliasing_odds)
    ):
        source.choose_variant("aliased operands", [True])
        return [Case(call.with_arguments(x2=call.args["x1"]), {"x2": ALIAS_OF_X1})]
    if call.gradient and can_alias and source.draw_one_in(8):  # A tie in every element.
        call = call.with_arguments(x2=replace(call.args["x1"]))
    strategy = get_op_strategy(signature.op) or OpStrategy(FAMILY_GENERATORS[signature.op.family])
    return draw_layout_cases(context, call, strategy)
