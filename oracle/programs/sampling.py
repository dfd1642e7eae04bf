"""Propagation of perturbations to the outputs, in pairs of evaluations with opposite noise.

The odd part of a pair's deviations is the linear response, which gives σ. The even part is zero
for a linear program, so it shows the elements that a discontinuity or a saturation feeds.
"""

from collections.abc import Sequence
from random import Random

from opconform.oracle.programs.error_model import ErrorModel, Perturbation
from opconform.oracle.programs.evaluate import evaluate_node, run_nodes
from opconform.oracle.programs.graph import Array, Kind, Node, Program
from opconform.oracle.programs.noise import draw_unit_noise

Pair = tuple[Array, Array]

AMPLIFICATION = 4.0
"""Amplified noise flips, within a few pairs, every decision that rounding can flip."""
TIE_BREAK_SCALE = 2.0**-26


def get_amplification(pair_index: int) -> float:
    """Return the factor for the noise of pair number `pair_index`.

    A quarter of the pairs are not amplified: a saturating function would hide its slope.
    """
    return 1.0 if pair_index % 8 in (4, 5) else AMPLIFICATION


def is_drawn_by_value(pair_index: int) -> bool:
    return pair_index % 2 == 1


def sample_pair(program: Program, model: ErrorModel, seed: int, index: int) -> dict[int, Pair]:
    """Return pair number `index` of perturbed evaluations, for the outputs that noise reaches."""
    random = Random(f"{seed} {index}")
    amplification, xp = get_amplification(index), program.library.xp

    def perturb_pair(pair: Pair, perturbation: Perturbation | None) -> Pair:
        if perturbation is None:
            return pair
        noise = draw_unit_noise(program.library, pair[0], random, is_drawn_by_value(index))
        if perturbation.bound is None:
            noise *= amplification * perturbation.relative_bound
            return pair[0] * (1 + noise), pair[1] * (1 - noise)
        noise *= perturbation.bound
        noise *= amplification
        return pair[0] + noise, pair[1] - noise

    def evaluate_pairs(node: Node, pairs: list[Pair]) -> list[Pair]:
        pairs = list(map(perturb_pair, pairs, model.operand_perturbations[node.results]))
        for position, value in enumerate(node.operands if model.index_ranges else ()):
            if limits := model.index_ranges.get(value):
                plus, minus = (xp.clip(array, *limits) for array in pairs[position])
                pairs[position] = plus, minus
        if node.rule.nonnegative and pairs[0][0].dtype == xp.float64:
            pairs[0] = abs(pairs[0][0]), abs(pairs[0][1])
        plus, minus = (evaluate_node(program, node, [p[sign] for p in pairs]) for sign in (0, 1))
        if node.results in model.vanishing_sums and index % 4 >= 2:
            plus, minus = minus, plus
        return [
            perturb_pair((first, second), model.result_perturbations.get(value))
            for value, first, second in zip(node.results, plus, minus, strict=True)
        ]

    def load_pair(value: int) -> Pair:
        return model.fixed_operands[value], model.fixed_operands[value]

    pairs = run_nodes(program, model.sampled_nodes, load_pair, evaluate_pairs)
    computed = {value for node in model.sampled_nodes for value in node.results}
    return {value: pair for value, pair in pairs.items() if value in computed}


def sample_tie_breaks(program: Program, model: ErrorModel, seed: int) -> list[dict[int, Array]]:
    """Return the outputs for other valid resolutions of exact ties.

    At a kink, the gradient of any nearby point is a valid subgradient. An unstable sort may order
    equal elements in any way. The decisions are taken from evaluations on slightly moved inputs.
    """
    decisions = [node for node in model.nodes if node.rule.kind is Kind.DECISION]
    unstable = [node for node in decisions if node.rule.unstable]
    forward = program.find_forward_nodes()
    subgradient = [n for n in decisions if n.rule.selects_index or n.results not in forward]
    gradients = {output.value for output in program.outputs if output.role == "gradient"}
    samples = []
    for nodes, moved, outputs in (
        (unstable, list(program.constants), set(model.expected)),
        (subgradient, program.differentiable, gradients),
    ):
        for pattern in range(8 if nodes and outputs else 0):
            environment = _evaluate_tie_break(program, model, nodes, moved, seed, pattern)
            samples.append({v: array for v, array in environment.items() if v in outputs})
    return samples


def _evaluate_tie_break(
    program: Program,
    model: ErrorModel,
    open_nodes: Sequence[Node],
    moved_values: Sequence[int],
    seed: int,
    pattern: int,
) -> dict[int, Array]:
    """Evaluate `program`, taking the decisions in `open_nodes` from perturbed `moved_values`.

    Patterns 0 and 1 select the first and the last of equal elements. The others are random.
    """
    library, xp = program.library, program.library.xp
    open_results = {node.results for node in open_nodes}

    def load_pair(value: int) -> Pair:
        array = library.import_array(program.constants[value])
        if value not in moved_values or not program.values[value].floating:
            return array, array
        size = program.values[value].size
        if pattern < 2:
            indices = xp.arange(1, size + 1, dtype=xp.float64, device=array.device)
            offset = indices.reshape(array.shape) / max(size, 1)
        else:
            offset = library.draw_uniform(
                array, Random(f"{seed} {value} {pattern // 2}").getrandbits(63)
            )
        scale = xp.clip(abs(array), 2.0**-40, 2.0**1000) * TIE_BREAK_SCALE
        return array, array + offset * scale * (-1) ** pattern

    def evaluate_pairs(node: Node, pairs: list[Pair]) -> list[Pair]:
        exact, moved = (evaluate_node(program, node, [p[side] for p in pairs]) for side in (0, 1))
        if node.rule.kind is not Kind.DECISION:
            return list(zip(exact, moved, strict=True))
        is_open = node.results in open_results
        return [
            (first, second)
            if node.rule.selects_index and program.values[value].floating
            else (second if is_open else first,) * 2
            for value, first, second in zip(node.results, exact, moved, strict=True)
        ]

    return {
        value: pair[0]
        for value, pair in run_nodes(program, model.nodes, load_pair, evaluate_pairs).items()
    }
