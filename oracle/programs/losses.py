"""Scalar outputs that are linear in sums over the whole batch, such as a mean loss.

Such a loss is a weighted sum of the losses of the chunks. The weight of a chunk is its share of the
divisor, which may depend on the data, as the number of labels that are not ignored does.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.programs.evaluate import evaluate_program
from opconform.oracle.programs.graph import Kind, Node, Output, Program

_LINEARITY_TOLERANCE = 1e-12


def is_loss(output: Output) -> bool:
    return output.role == "output" and np.ndim(output.native) == 0


def list_forward_nodes(program: Program) -> list[Node]:
    return program.find_ancestors([output for output in program.outputs if output.role == "output"])


def _find_cotangents(program: Program) -> set[int]:
    """Return the inputs that only the backward pass reads."""
    forward, everything = list_forward_nodes(program), program.find_ancestors(program.outputs)
    operands = {value for node in everything for value in node.operands}
    return operands.intersection(program.inputs).difference(*(node.operands for node in forward))


class BatchLosses:
    """Relates the scalar outputs of `program` to those of its chunks."""

    def __init__(self, program: Program, sum_indices: Sequence[int]) -> None:
        self._sum_indices = sum_indices
        self._responses = self._compute_responses(program)

    def _compute_responses(self, program: Program) -> NDArray[np.float64]:
        """Return a row of losses for each of a, b and a + b as the values of the sums."""
        random, nodes = Random(0), list_forward_nodes(program)
        sums = [nodes[index].results[0] for index in self._sum_indices]
        first, second = (np.array([sign * random.uniform(1, 9) for _ in sums]) for sign in (1, -1))
        responses, like = [], program.constants[program.inputs[0]]
        with program.library.enter_evaluation_mode():
            for probe in (first, second, first + second):
                arrays = (program.library.import_array(value, like) for value in probe.tolist())
                tail = replace(
                    program,
                    nodes=[node for node in nodes if node.results[0] not in sums],
                    constants=program.constants | dict(zip(sums, arrays, strict=True)),
                    outputs=list(filter(is_loss, program.outputs)),
                )
                responses.append(list(map(float, evaluate_program(tail).values())))
        return np.array(responses)

    def is_linear(self) -> bool:
        first, second, total = self._responses
        is_nonzero = np.isfinite(self._responses).all() and self._responses.all()
        return bool(is_nonzero and np.allclose(first + second, total, _LINEARITY_TOLERANCE, 0))

    def compute_weight(self, chunk: Program) -> float | None:
        """Return the factor of the losses of `chunk`, or None if they have no common one."""
        with np.errstate(all="ignore"):
            weights = self._responses / self._compute_responses(chunk)
        weight = float(weights.flat[0])
        is_common = np.isfinite(weight) and np.allclose(weights, weight, _LINEARITY_TOLERANCE, 0)
        # A chunk without labels may have gradients of 0 / 0, where the whole batch has zeros.
        gradients = [output.native for output in chunk.outputs if output.role == "gradient"]
        is_defined = weight or not any((gradient * 0 != 0).any() for gradient in gradients)
        return weight if is_common and is_defined else None


def find_batch_losses(program: Program) -> BatchLosses | None:
    """Return None unless the scalar outputs are linear in sums that only scalars depend on."""
    dtypes = [program.library.get_dtype(o.native) for o in filter(is_loss, program.outputs)]
    if not (dtypes and program.inputs and all("float" in str(dtype) for dtype in dtypes)):
        return None
    if any(program.values[value].shape for value in _find_cotangents(program)):
        return None
    from_input, from_sums, sum_indices = {program.inputs[0]}, set[int](), []
    for index, node in enumerate(list_forward_nodes(program)):
        result = program.values[node.results[0]]
        if not from_sums.isdisjoint(node.operands):
            if result.shape:
                return None
            from_sums.update(node.results)
        elif not from_input.isdisjoint(node.operands):
            if node.rule.kind is Kind.SUM and result.floating and not result.shape:
                sum_indices.append(index)
                from_sums.update(node.results)
            else:
                from_input.update(node.results)
    losses = BatchLosses(program, sum_indices) if sum_indices else None
    return losses if losses and losses.is_linear() else None


def scale_loss_cotangents(chunk: Program, weight: float) -> Program:
    """Return `chunk` with its cotangents, and so its gradients, multiplied by `weight`."""
    cotangents = {
        value: chunk.library.import_array(chunk.constants[value]) * weight
        for value in _find_cotangents(chunk)
    }
    outputs = [
        replace(output, native=output.native * weight) if output.role == "gradient" else output
        for output in chunk.outputs
    ]
    return replace(chunk, constants=chunk.constants | cotangents, outputs=outputs)
