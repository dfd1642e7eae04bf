"""The rules for a result that is written to `out=` or, in place, to an operand."""

from opconform.oracle.acceptance import Acceptance
from opconform.oracle.dialects.rule import Destination
from opconform.oracle.dtypes import DType
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Out
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.promotion import promote_numpy_pair
from opconform.oracle.tensors.array import Array, Shape

DestinationSpec = tuple[DType, Shape]


def cast_to_destination(output: Acceptance, dtype: DType, policy: Destination | None) -> Acceptance:
    """Return the acceptance of `output` after it is stored in a destination of `dtype`."""
    source, casts = output.dtype, policy is Destination.CAST
    if dtype is source:
        return output
    if policy is Destination.EXACT or (casts and dtype.kind < source.kind):
        raise Invalid(f"a result of {source} cannot be stored as {dtype}")
    is_wider = dtype.kind is source.kind and promote_numpy_pair(source, dtype) is dtype
    if (is_wider and policy is not Destination.UNSPECIFIED) or (casts and source.is_floating):
        return output.cast_to(dtype)
    raise Unspecified(f"storing a result of {source} as {dtype} is unspecified")


def make_destination_specs(outputs: list[Acceptance], out: Out) -> list[DestinationSpec]:
    """Return the dtype and shape of each `out=` array, with the mismatch that `out` requests."""
    specs = [(acceptance.dtype, acceptance.output.shape) for acceptance in outputs]
    index = min(out.output, len(outputs) - 1)
    dtype, shape = specs[index]
    if out.fit != "exact":
        shape = (0,) if out.fit == "empty" else (*shape[:-1], shape[-1] + 2 if shape else 2)
    specs[index] = out.dtype or dtype, shape
    return specs


def write_to_destination(plan: Plan, acceptance: Acceptance, spec: DestinationSpec) -> Acceptance:
    """Return the acceptance of an `out=` array after the call has written to it."""
    (dtype, shape), result_shape = spec, acceptance.output.shape
    if shape != result_shape and not plan.signature.dialect.resizes_out:
        if result_shape and result_shape[-1] != 1:
            raise Invalid(
                f"the destination has the wrong shape: out is {shape}, the result {result_shape}"
            )
        raise Unspecified(f"a result of shape {result_shape} may be broadcast to out {shape}")
    if shape not in (result_shape, (0,)):
        raise Unspecified(f"resizing a non-empty out from {shape} to {result_shape} is deprecated")
    if plan.args["dtype"] and dtype is not acceptance.dtype:
        raise Unspecified(f"dtype={plan.args['dtype']} differs from the dtype of out, {dtype}")
    cast_dtypes = {dtype, acceptance.dtype}
    if len(cast_dtypes) > 1 and cast_dtypes & {*plan.signature.dialect.unspecified_out_casts}:
        raise Unspecified(f"storing a result of {acceptance.dtype} as {dtype} is unspecified")
    policy = plan.signature.rule.out
    return cast_to_destination(acceptance, dtype, policy(plan.args) if callable(policy) else policy)


def write_in_place(plan: Plan, acceptance: Acceptance) -> Acceptance:
    """Return the acceptance of the first operand after the result has overwritten it."""
    name = plan.op.operands[0]
    target, result_shape = plan.args[name], acceptance.output.shape
    if not isinstance(target, Array):
        raise Unspecified(f"{name}={target!r} is a Python scalar, which cannot be overwritten")
    if plan.args["dtype"] not in (None, target.dtype):
        raise Unspecified(
            f"dtype={plan.args['dtype']} differs from the dtype of {name}, {target.dtype}"
        )
    if result_shape != target.shape:
        error_type = Invalid if plan.op.family is ELEMENTWISE else Unspecified
        raise error_type(
            f"the result has another shape, {result_shape}, than {name}, {target.shape}"
        )
    casts = plan.signature.rule.out is Destination.CAST
    policy = Destination.CAST if casts else Destination.UNSPECIFIED
    return cast_to_destination(acceptance, target.dtype, policy)
