"""Comparison of large outputs in slices of their leading axes, to bound time and memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np

from opconform.oracle.programs.chunk_sums import ChunkSum
from opconform.oracle.programs.comparison import MAX_MAP_CELLS, MAX_REPORTED_ELEMENTS
from opconform.oracle.programs.errors import UnusableReferenceError
from opconform.oracle.programs.expectation import MAX_PAIR_COUNT, MIN_PAIR_COUNT, Expectation
from opconform.oracle.programs.graph import Kind, Program
from opconform.oracle.programs.losses import (
    BatchLosses,
    find_batch_losses,
    is_loss,
    list_forward_nodes,
    scale_loss_cotangents,
)
from opconform.oracle.programs.metadata import compare_metadata
from opconform.oracle.programs.results import Comparison, ErrorMap, Mismatch, OutputComparison
from opconform.oracle.programs.trees import flatten_tree

Chunk = tuple[slice, ...]
ChunkTracer = Callable[[Sequence[int], Chunk], Program]
"""Traces the reference with a chunk of each input whose index in `Program.inputs` is given,
and of each cotangent that is not a scalar."""

HOST_CHUNK_SIZE = 2**18
ACCELERATOR_CHUNK_SIZE = 2**24
MIN_CHUNK_COUNT = 4
PAIR_COUNT_AFTER_FAILURE = 4
"""Once one chunk has failed, the others only contribute to the error map."""
SUM_RETRY_PAIR_COUNT = 16
TIGHTNESS_INTERVAL = 64
"""One chunk in this many is always sampled. The others may pass a lower bound on σ instead."""


@dataclass(frozen=True)
class _Split:
    sliced_inputs: Sequence[int]
    chunks: Sequence[Chunk]
    losses: BatchLosses | None


class ChunkedExpectation:
    """As `Expectation`, but evaluates a large program in chunks if its rows are independent.

    A chunk is used only if its graph has the forward nodes of the whole program, and its tolerance
    accepts the same rows of the whole reference's result. Otherwise it is not split.
    """

    def __init__(self, program: Program, trace_chunk: ChunkTracer, seed: int) -> None:
        self.program, self.trace_chunk, self.seed = program, trace_chunk, seed
        self._splits = list(_propose_splits(program))
        if not self._splits:
            self._unchunked = Expectation(program, seed=seed)

    @cached_property
    def _unchunked(self) -> Expectation:
        return Expectation(self.program, seed=self.seed)

    def compare(
        self,
        outputs: Any,
        gradients: Sequence[Any] = (),
        mutated: Sequence[Any] = (),
        *,
        is_provisional: bool = False,
    ) -> Comparison:
        """Compare a kernel's nested `outputs`, its `gradients` and its `mutated` inputs."""
        flat_outputs = flatten_tree(outputs)
        while self._splits:
            metadata = compare_metadata(self.program, flat_outputs, gradients, mutated)
            if not metadata.passed:
                return metadata
            actuals = [*flat_outputs, *gradients]
            if comparison := self._compare_split(self._splits[0], actuals, metadata):
                return comparison
            del self._splits[0]
        return self._unchunked.compare(outputs, gradients, mutated, is_provisional=is_provisional)

    def _compare_split(
        self, split: _Split, actuals: Sequence[Any], metadata: Comparison
    ) -> Comparison | None:
        """Return None if the rows of the reference are not independent under `split`."""
        for min_pair_count in (MIN_PAIR_COUNT, SUM_RETRY_PAIR_COUNT):
            sums: dict[int, ChunkSum] = {}
            if not (chunks := self._compare_chunks(split, actuals, sums, min_pair_count)):
                return None
            results = []
            with self.program.library.enter_evaluation_mode():
                for index, template in enumerate(metadata.outputs):
                    if index not in sums:
                        parts = [chunk.outputs[index] for chunk in chunks]
                        results.append(_merge_chunks(template.shape, split.chunks, parts))
                        continue
                    native = self.program.outputs[index].native
                    if sums[index].compare(template, native, trusts_native=False).mismatch:
                        return None
                    results.append(
                        sums[index].compare(template, actuals[index], trusts_native=True)
                    )
            failures = [chunk for chunk in chunks if not chunk.passed]
            comparison = Comparison(
                tuple(results), failures[0].precision_note if failures else None
            )
            # Only a sum fails, and few samples may have missed a decision that rounding can flip.
            may_flip = any(
                node.rule.kind is Kind.DECISION and self.program.values[value].floating
                for node in self.program.nodes
                for value in node.operands
            )
            if comparison.passed or failures or not may_flip:
                break
        return comparison

    def _compare_chunks(
        self,
        split: _Split,
        actuals: Sequence[Any],
        sums: dict[int, ChunkSum],
        min_pair_count: int,
    ) -> list[Comparison] | None:
        """Return each chunk's comparison. Losses and unsliced gradients go into `sums`."""
        comparisons: dict[int, Comparison] = {}
        has_failed, miss_count = False, 0
        # A reference that depends on the index of a row shows that in its last chunk.
        for index in (len(split.chunks) - 1, *range(len(split.chunks) - 1)):
            chunk = split.chunks[index]
            if not (traced := self._trace_weighted_chunk(split, chunk)):
                return None
            program, weight = traced
            natives, results, is_identical = [], [], True
            for position, (whole, part) in enumerate(
                zip(self.program.outputs, program.outputs, strict=True)
            ):
                is_shared = whole.role == "gradient" and whole.native.shape == part.native.shape
                if is_shared or is_loss(whole):
                    sums.setdefault(position, ChunkSum(self.program, whole))
                    native = actual = part.native
                else:
                    native, actual = whole.native[chunk], actuals[position]
                    actual = None if actual is None else actual[chunk]
                    is_identical = is_identical and native.shape == part.native.shape
                    is_identical = is_identical and bool((native == part.native).all())
                natives.append(native)
                results.append(actual)
            losses = [position for position in sums if is_loss(program.outputs[position])]
            # Their tolerance needs samples of the forward pass only. At weight 0, they are 0 / 0.
            for position in losses if weight else ():
                forward = replace(program, outputs=[program.outputs[position]])
                loss = Expectation(forward, seed=self.seed + index, min_pair_count=min_pair_count)
                sums[position].add_chunk(loss.get_expected(0), loss.get_tolerance(0), weight)
            may_skip_samples = len(losses) == len(sums) and miss_count < 1 + len(comparisons) / 2
            if index % TIGHTNESS_INTERVAL and may_skip_samples:
                lower_bound = Expectation(program, trusts_native=False, max_pair_count=0)
                comparison = _compare_flat(lower_bound, results)
                if comparison.passed and (
                    is_identical or _compare_flat(lower_bound, natives).passed
                ):
                    comparisons[index] = _remove_tightness(comparison)
                    continue
                miss_count += 1
            expectation = Expectation(
                program,
                seed=self.seed + index,
                min_pair_count=min_pair_count,
                max_pair_count=PAIR_COUNT_AFTER_FAILURE if has_failed else MAX_PAIR_COUNT,
            )
            if not (is_identical or has_failed or _compare_flat(expectation, natives).passed):
                return None
            comparisons[index] = _compare_flat(expectation, results)
            has_failed |= not comparisons[index].passed
            for position in sums.keys() - losses:
                sums[position].add_chunk(
                    expectation.get_expected(position), expectation.get_tolerance(position)
                )
        return [comparisons[index] for index in range(len(split.chunks))]

    def _trace_weighted_chunk(self, split: _Split, chunk: Chunk) -> tuple[Program, float] | None:
        """Return the program of `chunk` and the weight of its losses, or None if it is no part."""
        try:
            program = self.trace_chunk(split.sliced_inputs, chunk)
        except UnusableReferenceError:
            return None
        whole_nodes, nodes = map(list_forward_nodes, (self.program, program))
        if len(nodes) != len(whole_nodes):
            return None
        for whole, part in zip(whole_nodes, nodes, strict=True):
            is_over_batch = split.losses and not self.program.values[whole.results[0]].shape
            if whole.op != part.op or (whole.rule != part.rule and not is_over_batch):
                return None
        if not split.losses:
            return program, 1.0
        if (weight := split.losses.compute_weight(program)) is None:
            return None
        return scale_loss_cotangents(program, weight), weight


def _compare_flat(expectation: Expectation, arrays: Sequence[Any]) -> Comparison:
    """`arrays` has the outputs, followed by the gradients."""
    count = sum(output.role == "output" for output in expectation.program.outputs)
    return expectation.compare(arrays[:count], arrays[count:])


def _remove_tightness(comparison: Comparison) -> Comparison:
    """Return `comparison` without detectable errors, which a lower bound on σ understates."""
    return Comparison(
        tuple(replace(output, detectable_error=None) for output in comparison.outputs)
    )


def _propose_splits(program: Program) -> Iterator[_Split]:
    """Yield ways to slice the leading axes that the outputs share with some inputs."""
    if not program.outputs or any(o.role == "mutated" or o.value is None for o in program.outputs):
        return
    min_size = ACCELERATOR_CHUNK_SIZE if program.tensor_cores else HOST_CHUNK_SIZE
    largest_size = max(value.size for value in program.values)
    if largest_size < MIN_CHUNK_COUNT * min_size:
        return
    losses = find_batch_losses(program)
    shapes = [
        tuple(np.shape(output.native))
        for output in program.outputs
        if output.role == "output" and not (losses and is_loss(output))
    ]
    inputs = [program.values[value] for value in program.inputs]
    leading_shape = shapes[0] if shapes else inputs[0].shape
    # The constants of the backward pass, such as cotangents, shrink with the chunk.
    operands = {value for node in list_forward_nodes(program) for value in node.operands}
    constants = operands.intersection(program.constants)
    proposed: list[_Split] = []
    for depth in range(len(leading_shape), 0, -1):
        prefix = leading_shape[:depth]
        matching = [index for index, value in enumerate(inputs) if value.shape[:depth] == prefix]
        if not matching or any(shape[:depth] != prefix for shape in shapes):
            continue
        for sliced in (matching, matching[:1]):
            # Each chunk converts and squares the operands that are not sliced, such as weights.
            shared = constants.difference(program.inputs[index] for index in sliced)
            shared_size = sum(program.values[value].size for value in shared)
            count = largest_size // max(min_size, 2 * shared_size)
            split = _Split(sliced, _list_chunks(prefix, count), losses)
            if len(split.chunks) >= MIN_CHUNK_COUNT and split not in proposed:
                proposed.append(split)
                yield split


def _list_chunks(shape: Sequence[int], count: int) -> list[Chunk]:
    """Return about `count` chunks of `shape`, each contiguous in row-major order."""
    if count < 1 or 0 in shape:
        return []
    axis = next((i for i in range(len(shape)) if prod(shape[: i + 1]) >= count), len(shape) - 1)
    step = ceil(shape[axis] / ceil(count / prod(shape[:axis])))
    outer = [[slice(i, i + 1) for i in range(size)] for size in shape[:axis]]
    inner = [slice(i, min(i + step, shape[axis])) for i in range(0, shape[axis], step)]
    return list(itertools.product(*outer, inner))


def _merge_chunks(
    shape: Sequence[int], chunks: Sequence[Chunk], parts: Sequence[OutputComparison]
) -> OutputComparison:
    sizes = [prod(part.shape) for part in parts]
    square_sum = sum(p.rms_error_ratio**2 * size for p, size in zip(parts, sizes, strict=True))
    errors = [part.detectable_error for part in parts if part.detectable_error is not None]
    vacuities = {part.vacuity for part in parts}
    failures = [(c, p.mismatch) for c, p in zip(chunks, parts, strict=True) if p.mismatch]
    return replace(
        parts[0],
        shape=tuple(shape),
        mismatch=_merge_mismatches(shape, len(chunks), failures) if failures else None,
        max_error_ratio=max(part.max_error_ratio for part in parts),
        rms_error_ratio=(square_sum / max(sum(sizes), 1)) ** 0.5,
        unconstrained_count=sum(part.unconstrained_count for part in parts),
        detectable_error=sorted(errors)[len(errors) // 2] if errors else None,
        vacuity=vacuities.pop() if len(vacuities) == 1 else None,
    )


def _merge_mismatches(
    shape: Sequence[int], chunk_count: int, failures: Sequence[tuple[Chunk, Mismatch]]
) -> Mismatch:
    first_chunk, first = failures[0]
    location = ", ".join(f"{span.start}:{span.stop}" for span in first_chunk)
    message = f"{len(failures)} of {chunk_count} slices fail; in [{location}], {first.message}"
    column_count = next(size for size in reversed(shape) if size > 1)
    matrix_shape = prod(shape) // column_count, column_count
    height, width = (ceil(size / MAX_MAP_CELLS) for size in matrix_shape)
    cells = np.zeros((ceil(matrix_shape[0] / height), ceil(matrix_shape[1] / width)))
    elements = []
    for chunk, mismatch in failures:
        origin = [span.start for span in chunk] + [0] * (len(shape) - len(chunk))
        elements += [
            replace(element, index=tuple(map(sum, zip(element.index, origin, strict=True))))
            for element in mismatch.wrong_elements
        ]
        if part := mismatch.error_map:
            top, left = divmod(int(np.ravel_multi_index(origin, shape)), column_count)
            rows, columns = np.indices(np.shape(part.cells))
            rows = (top + rows * part.rows_per_cell) // height
            columns = (left + columns * part.columns_per_cell) // width
            np.maximum.at(cells, (rows, columns), part.cells)
    return Mismatch(
        first.kind,
        message,
        sum(mismatch.wrong_count for _, mismatch in failures),
        tuple(elements[:MAX_REPORTED_ELEMENTS]),
        ErrorMap(tuple(map(tuple, cells.tolist())), height, width),
    )
