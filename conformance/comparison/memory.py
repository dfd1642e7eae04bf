"""Violations in the use of memory: mutated inputs, out-of-bounds writes and aliasing."""

from collections.abc import Iterator

import numpy as np

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.violation import ScriptWriter, Violation
from opconform.conformance.execution.prepared_case import PreparedRequest
from opconform.oracle.registry import Aliasing
from opconform.oracle.tensors.array import Array
from opconform.reports.results import FindingKind


class _StorageViolation(Violation):
    """The call changed elements of an operand's storage that it must preserve."""

    def __init__(self, message: str, slot: int) -> None:
        super().__init__(message)
        self.slot = slot

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        storage = f"{script.operand_names[self.slot]}_storage"
        preserved = f"elements({storage})"
        if script.prepared.request.operands[self.slot].written:
            _, shape, layout = script.prepared.operand_layouts[self.slot]
            preserved = (
                f"np.delete({preserved}, {layout.compute_storage_indices(shape).tolist()}).tolist()"
            )
        return [
            f"before = repr({preserved})",
            *script.write_call(needs_result=False),
            f'assert repr({preserved}) == before, "the call wrote to {storage}"',
        ]


class MutationViolation(_StorageViolation):
    """The call changed an input."""

    kind = FindingKind.MUTATED


class OutOfBoundsViolation(_StorageViolation):
    """The call wrote to storage that lies outside an operand."""

    kind = FindingKind.OUT_OF_BOUNDS


class AliasingViolation(Violation):
    """An output shares memory with the operand in `slot`, or else with the next call's result."""

    kind = FindingKind.ALIASED

    def __init__(self, prepared: PreparedRequest, output_index: int, slot: int | None) -> None:
        name = "that of the next call" if slot is None else prepared.operand_layouts[slot].name
        super().__init__(f"the result shares memory with {name}", output_index)
        self.slot = slot

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        assert self.output_index is not None
        lines, xp = script.write_output(self), script.namespace
        if self.slot is None:
            alias, subscript = "next_result", script.response.subscripts[self.output_index]
            lines.append(f"next_result = {script.format_call()}{subscript}")
        else:
            alias = f"{script.operand_names[self.slot]}_storage"
        return [
            *lines,
            "before = repr(elements(actual))",
            f"for fill in ({xp}.zeros_like, {xp}.ones_like):",
            f'    if hasattr({alias}, "__setitem__"):',
            f"        {alias}[...] = fill({alias})",
            f'    assert repr(elements(actual)) == before, "the result follows {alias}"',
        ]


class ForbiddenCopyViolation(Violation):
    """The result must be a view of the first operand, as with `copy=False`, and is not."""

    kind = FindingKind.ALIASED

    def __init__(self) -> None:
        super().__init__("the result is a copy, which is forbidden", output_index=0)

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        storage, xp = f"{script.operand_names[0]}_storage", script.namespace
        return [
            *script.write_output(self),
            "seen = set()",
            f"for fill in ({xp}.zeros_like, {xp}.ones_like):",
            f"    {storage}[...] = fill({storage})",
            "    seen.add(repr(elements(actual)))",
            f'assert len(seen) == 2, "the result does not follow {storage}"',
        ]


def find_storage_violations(prepared: PreparedRequest, response: Response) -> Iterator[Violation]:
    """Compare each storage that the call changed, bit by bit, with its contents before the call."""
    for slot, storage in response.changed:
        operand = prepared.request.operands[slot]
        name, shape, layout = prepared.operand_layouts[slot]
        before, after = operand.storage.flat, storage.flat
        if (before.size, before.dtype) != (after.size, after.dtype):
            if not operand.written:
                yield MutationViolation(f"the storage of {name} was resized", slot)
            continue
        changed_bytes = before.view(np.uint8) != after.view(np.uint8)
        is_changed = changed_bytes.reshape(-1, before.itemsize).any(axis=1)
        is_inside = np.zeros(before.size, bool)
        is_inside[layout.compute_storage_indices(shape)] = True
        if count := np.count_nonzero(is_changed & ~is_inside):
            yield OutOfBoundsViolation(f"wrote to {count} elements of storage outside {name}", slot)
        if not operand.written and (count := np.count_nonzero(is_changed & is_inside)):
            yield MutationViolation(f"changed {count} elements of {name}", slot)


def find_aliasing_violations(
    sharing: Aliasing, prepared: PreparedRequest, response: Response
) -> Iterator[Violation]:
    """Check the memory that the outputs share against the dialect's rule, `sharing`."""
    # If an output is a view of an input, the results of two calls share memory for that reason.
    view_indices = {index for index, slot in response.aliased if slot is not None}
    forbidden_aliases = [
        (index, slot)
        for index, slot in response.aliased
        if sharing is Aliasing.NEVER or index not in view_indices
    ]
    if forbidden_aliases:
        yield AliasingViolation(prepared, *forbidden_aliases[-1])
    if sharing is Aliasing.MUST and prepared.operand_layouts and not view_indices:
        arrays = (output for output in response.outputs if isinstance(output, Array))
        if any(array.flat.size for array in arrays):
            yield ForbiddenCopyViolation()
