"""What the reference does in its own dtypes: whether it accepts a call, and its side effects."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from opconform.conformance.reference_check.libraries import ArrayLibrary, find_library_name
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.stored_arrays import (
    FloatingSpec,
    StoredArray,
    get_floating_spec,
)
from opconform.strategies.kernels.case import KernelCall
from opconform.strategies.kernels.layouts import is_expanded

_LIBRARY_PATH_PARTS = ("-packages", "/lib/python", "<frozen", str(Path(__file__).parent))


class RejectedCallError(Exception):
    """The reference defines no result for the call."""


@dataclass(frozen=True)
class ReferenceBehavior:
    output_paths: list[str]
    output_specs: list[FloatingSpec]
    output_devices: list[str | None]
    written: list[int]
    """The operands that the reference changes."""
    mutable: list[int]
    """Those, and the ones that the kernel is declared to change."""
    aliases: set[tuple[int, int]]


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the innermost line of the user's code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(part in frame.filename for part in _LIBRARY_PATH_PARTS)
    ]
    location = f" (in {frames[-1].name}, line {frames[-1].lineno})" if frames else ""
    message = " ".join(str(error).split())[:400].encode(errors="replace").decode()
    return f"{type(error).__name__}: {message}{location}"


def find_aliases(
    library: ArrayLibrary, inputs: Sequence[Any], outputs: Sequence[Any]
) -> set[tuple[int, int]]:
    """Return pairs of indices into `inputs + outputs`, of which the second is an output."""
    arrays = [
        (index, array)
        for index, array in enumerate((*inputs, *outputs))
        if find_library_name(array) == library.NAME
    ]
    return {
        (first_index, second_index)
        for (first_index, first), (second_index, second) in combinations(arrays, 2)
        if second_index >= len(inputs) and library.share_memory(first, second)
    }


def _is_row_wise(
    problem: Problem, call: KernelCall, inputs: Sequence[Any], outputs: Sequence[Any]
) -> bool:
    """Whether the reference's result for a batch that is repeated once is repeated too."""
    library = problem.library
    arrays = [library.repeat_rows(x, 2) if i in call.repeated else x for i, x in enumerate(inputs)]
    doubled_outputs, _ = library.run_forward(problem.bind_reference(call.shapes), arrays)
    return all(
        single.ndim
        and tuple(doubled.shape) == (2 * len(single), *single.shape[1:])
        and np.allclose(library.to_numpy(doubled[len(single) :]), library.to_numpy(single), 1e-2)
        for single, doubled in zip(outputs, doubled_outputs, strict=True)
    )


def _treats_infinity_as_mask(
    problem: Problem, call: KernelCall, inputs: Sequence[Any], outputs: Sequence[Any]
) -> bool:
    """Return whether any generated -inf acts as a mask, as it does in a softmax.

    It must leave the outputs finite, or pass through to them and also change other elements, as
    in `log_softmax`. In plain arithmetic, correct kernels differ in where they give NaN.
    """
    masked = [
        index
        for index, (recipe, operand) in enumerate(zip(call.recipes, problem.operands, strict=True))
        if recipe.mask and recipe.mask_value == "-inf"
        if operand.domain.kind == "real" and operand.domain.sentinel is None
    ]
    masked_shapes, passes_through = [call.shapes[index] for index in masked], False
    for output in outputs if masked else ():
        if spec := get_floating_spec(problem.library, output):
            magnitude = output if spec[0] in masked_shapes else abs(output)
            if bool(((output != output) | (magnitude == inf)).any()):
                return False
            passes_through |= bool((output == -inf).any())
    return not passes_through or _changes_finite_outputs(problem, call, inputs, outputs, masked)


def _changes_finite_outputs(
    problem: Problem,
    call: KernelCall,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    masked: Sequence[int],
) -> bool:
    """Return whether a finite output changes if -inf becomes 0 in the `masked` inputs."""
    library = problem.library
    unmasked_inputs = [library.copy_array(array) for array in inputs]
    for index in masked:
        elements = np.nan_to_num(library.to_numpy(inputs[index]), neginf=0).ravel().tolist()
        unmasked_inputs[index] = library.make_literal(
            elements, call.shapes[index], problem.operands[index].dtype, problem.devices[index]
        )
    unmasked_outputs, _ = library.run_forward(problem.bind_reference(call.shapes), unmasked_inputs)
    return any(
        output.shape != unmasked.shape or bool(((output != unmasked) & (output != -inf)).any())
        for output, unmasked in zip(outputs, unmasked_outputs, strict=True)
        if get_floating_spec(library, output)
    )


def observe_reference(
    problem: Problem, call: KernelCall, operands: Sequence[StoredArray]
) -> ReferenceBehavior:
    """Call the reference on contiguous copies. Raise `RejectedCallError` for an invalid call."""
    library, reference = problem.library, problem.bind_reference(call.shapes)
    inputs = [operand.copy_original() for operand in operands]
    try:
        outputs, _ = library.run_forward(reference, inputs)
        library.synchronize_device(problem.device, outputs)
    except Exception as error:
        raise RejectedCallError(describe_exception(error)) from None
    written = [
        index
        for index, operand in enumerate(operands)
        if not library.have_same_bits(inputs[index], operand.view)
    ]
    if any(is_expanded(call.layouts[index]) for index in written):
        raise RejectedCallError("the reference writes to an expanded operand")
    if call.repeat_count > 1 and (written or not _is_row_wise(problem, call, inputs, outputs)):
        raise RejectedCallError("the rows of the reference's result are not independent")
    if not _treats_infinity_as_mask(problem, call, inputs, outputs):
        raise RejectedCallError("the reference does not treat -inf as a mask")
    if any(recipe.mask and recipe.mask_value == "inf" for recipe in call.recipes) and not all(
        np.isfinite(library.to_numpy(output)).all()
        for output in outputs
        if get_floating_spec(library, output)
    ):
        raise RejectedCallError("the reference does not saturate at +inf")
    declared = [index for index, spec in enumerate(problem.operands) if spec.is_mutable]
    return ReferenceBehavior(
        reference.output_paths,
        [get_floating_spec(library, output) for output in outputs],
        [library.get_device(output) if find_library_name(output) else None for output in outputs],
        written,
        sorted({*written, *declared}),
        find_aliases(library, inputs, outputs),
    )
