"""Recognition of undeclared TF32, by simulating it and comparing the errors."""

from collections.abc import Mapping, Sequence

from opconform.oracle.programs.evaluate import convert_to_float, evaluate_node, evaluate_program
from opconform.oracle.programs.graph import Array, Kind, Node, Program
from opconform.oracle.programs.noise import compute_square, replace_nonfinite

TF32_NOTE = (
    "The errors match those of TF32 matrix products. Disable TF32 in the kernel (in Triton, "
    "tl.dot(..., input_precision='ieee')), or enable it for the reference too."
)
DROPPED_BITS = 52 - 10
MAX_UNEXPLAINED_VARIANCE = 0.7
MIN_ELEMENT_COUNT = 8


def is_explained_by_tf32(
    program: Program, expected: Mapping[int, Array], actual: Mapping[int, Array]
) -> bool:
    """Whether TF32 explains much of the error of each array in `actual`, keyed by its value."""
    xp = program.library.xp

    def is_affected(node: Node) -> bool:
        is_float32 = program.values[node.results[0]].dtype == "float32"
        return node.rule.kind is Kind.CONTRACTION and is_float32 and not node.rule.tf32

    def sum_squares(value: int, baseline: Array) -> float:
        array = convert_to_float(xp, program.library.import_array(actual[value], baseline))
        return float(compute_square(xp, replace_nonfinite(xp, array - baseline)).sum())

    values = [value for value in actual if program.values[value].size >= MIN_ELEMENT_COUNT]
    if not (values and any(map(is_affected, program.nodes))):
        return False
    # Triton truncates the operands. cuBLAS and cuDNN round them to the nearest value.
    for increment in (0, 1 << (DROPPED_BITS - 1)):

        def evaluate_tf32(
            node: Node, operands: list[Array], increment: int = increment
        ) -> Sequence[Array]:
            if is_affected(node):
                bits = [convert_to_float(xp, x).view(xp.int64) + increment for x in operands]
                operands = [(pattern & -(1 << DROPPED_BITS)).view(xp.float64) for pattern in bits]
            return evaluate_node(program, node, operands)

        simulated = evaluate_program(program, evaluate_tf32)
        if all(
            sum_squares(value, simulated[value])
            < MAX_UNEXPLAINED_VARIANCE * sum_squares(value, expected[value])
            for value in values
        ):
            return True
    return False
