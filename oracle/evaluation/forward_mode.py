"""Forward-mode differentiation of the tape, with the partial derivatives from its pullbacks."""

from collections.abc import Mapping, Sequence

from opconform.oracle.folds import total
from opconform.oracle.scalar.bounded import Scalar, conjugate_unrecorded, real_part, to_scalar
from opconform.oracle.scalar.tape import Step, SubgradientMode, Tape


def _compute_terms(step: Step, tangents: Sequence[Scalar | None]) -> list[Scalar]:
    """Return the terms of the tangent of a step whose result is real, or which is holomorphic."""
    one = to_scalar(1)
    partials = step.pullback(one, step.result, *step.operands)
    terms = [
        tangent if partial is one else conjugate_unrecorded(partial) * tangent
        for partial, tangent in zip(partials, tangents, strict=True)
        if tangent is not None
    ]
    if step.result.is_complex:
        return terms
    return [real_part(term) if term.is_complex else term for term in terms]


def propagate_tangents(
    tape: Tape, seeds: Mapping[Scalar, Scalar], mode: SubgradientMode | None
) -> dict[Scalar, Scalar]:
    """Return the tangent of each node of `tape` that depends on a key of `seeds`.

    If `mode` is None, the tape records this pass too.
    """
    tape.subgradient_mode = mode
    tangents = dict(seeds)
    for step in list(tape.steps.values()):
        operand_tangents = list(map(tangents.get, step.operands))
        if all(tangent is None for tangent in operand_tangents):
            continue
        if step.pushforward:
            tangents[step.result] = step.pushforward(operand_tangents)
        else:
            terms = _compute_terms(step, operand_tangents)
            tangents[step.result] = terms[0] if len(terms) == 1 else total(terms)
    return tangents
