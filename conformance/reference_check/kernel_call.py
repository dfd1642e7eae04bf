"""Calls the kernel in the sequence that a case asks for, and checks its side effects."""

from collections.abc import Iterator, Sequence
from typing import Any

from opconform.conformance.reference_check.libraries import Pullback, find_library_name
from opconform.conformance.reference_check.messages import Phase, Violation
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.reference_behavior import ReferenceBehavior, find_aliases
from opconform.conformance.reference_check.stored_arrays import (
    OTHER_SEED_OFFSET,
    StoredArray,
    build_cotangents,
    build_operands,
    get_floating_spec,
)
from opconform.strategies.kernels import case as sequences
from opconform.strategies.kernels.case import KernelCall


class KernelInvocation:
    """After `run_sequence`, its public attributes hold copies of the kernel's results."""

    def __init__(
        self,
        problem: Problem,
        call: KernelCall,
        operands: Sequence[StoredArray],
        behavior: ReferenceBehavior,
    ) -> None:
        self._problem, self._library, self._call = problem, problem.library, call
        self._kernel = problem.bind_kernel(call.shapes)
        self.operands, self.behavior = operands, behavior
        self.cotangents: list[StoredArray | None] = []
        self.outputs: list[Any] = []
        self.gradients: list[Any] = []
        self.written_inputs: list[Any] = []
        self.violations: list[Violation] = []
        self.is_comparable = True

    def name_output(self, index: int) -> str:
        return f"out{self._kernel.output_paths[index]}"

    def name_gradient(self, index: int) -> str:
        return f"grad({self.operands[self._call.differentiated[index]].name})"

    def run_sequence(self) -> Iterator[Phase]:
        """Each `Phase.KERNEL` that it yields restarts the timeout."""
        call, operands = self._call, self.operands
        if call.sequence == sequences.REWRITTEN:
            for operand, other in zip(operands, self._build_other_operands(), strict=True):
                self._library.overwrite_array(operand.storage, other.storage)
        if call.sequence in (sequences.REWRITTEN, sequences.REPEATED):
            self._run_unchecked_call(operands)
            for operand in operands:
                operand.restore_storage()
            yield Phase.KERNEL
        outputs, pull_back = self._run_forward(operands)
        self.outputs = self._take_snapshots(outputs)
        self.written_inputs = self._take_snapshots(
            [operands[i].view for i in self.behavior.written]
        )
        self._check_unchanged("outputs", outputs, "work on another stream, after the call returned")
        self._check_inputs("the kernel")
        self._check_aliases(outputs)
        self._check_devices(outputs)
        if call.repeat_count > 1:
            yield Phase.KERNEL
            self._run_repeated_batch()
        if call.sequence == sequences.INTERLEAVED:
            yield Phase.KERNEL
            self._run_unchecked_call(self._build_other_operands())
            self._check_unchanged("outputs", outputs, "a later call")
        if call.differentiated:
            yield Phase.KERNEL
            self._run_checked_backward(outputs, pull_back)

    def _run_checked_backward(self, outputs: Sequence[Any], pull_back: Pullback) -> None:
        if self._call.sequence == sequences.SECOND_BACKWARD:
            self._run_backward(pull_back, retain_graph=True)
            self._restore_cotangents()
        gradients = self._run_backward(pull_back)
        self.gradients = self._take_snapshots(gradients)
        self._check_inputs("the backward pass")
        if not set(self._call.differentiated) & set(self.behavior.mutable):
            self._check_unchanged("outputs", outputs, "the backward pass")
        if self._call.sequence == sequences.INTERLEAVED:
            self._run_unchecked_call(self._build_other_operands())
            self._check_unchanged("gradients", gradients, "a later call")

    def _build_other_operands(self) -> list[StoredArray]:
        return build_operands(self._problem, self._call, OTHER_SEED_OFFSET)

    def _run_forward(self, operands: Sequence[StoredArray]) -> tuple[list[Any], Pullback]:
        library, arrays = self._library, [operand.view for operand in operands]
        outputs, pull_back = library.run_forward(
            self._kernel, arrays, self._call.differentiated, self.behavior.mutable
        )
        if not self.cotangents:
            # A kernel may mark a secondary output, such as a log-sum-exp, as not differentiable.
            specs = [
                get_floating_spec(library, output) if library.is_differentiable(output) else None
                for output in outputs
            ]
            self.cotangents = build_cotangents(self._problem, self._call, specs)
        return outputs, pull_back

    def _run_backward(self, pull_back: Pullback, *, retain_graph: bool = False) -> list[Any]:
        return pull_back(
            [cotangent and cotangent.view for cotangent in self.cotangents], retain_graph
        )

    def _restore_cotangents(self) -> None:
        for cotangent in filter(None, self.cotangents):
            cotangent.restore_storage()

    def _run_unchecked_call(self, operands: Sequence[StoredArray]) -> None:
        _, pull_back = self._run_forward(operands)
        if self._call.differentiated:
            self._run_backward(pull_back)
            self._restore_cotangents()

    def _run_repeated_batch(self) -> None:
        """Replace each output by the last rows of the output for the repeated batch."""
        call, library = self._call, self._library
        arrays = [
            library.repeat_rows(x.values, call.repeat_count) if index in call.repeated else x.view
            for index, x in enumerate(self.operands)
        ]
        outputs, _ = library.run_forward(self._kernel, arrays)
        pairs = zip(outputs, self.outputs, strict=True)
        self.outputs = self._take_snapshots([output[-len(single) :] for output, single in pairs])

    def _is_array(self, value: Any) -> bool:
        return find_library_name(value) == self._library.NAME

    def _take_snapshots(self, values: Sequence[Any]) -> list[Any]:
        """Copy on the current stream, so that work still pending on another stream is missing."""
        copies = [self._library.copy_array(x) if self._is_array(x) else x for x in values]
        self._library.synchronize_device(self._problem.device, copies)
        return copies

    def _add_violation(self, violation: Violation) -> None:
        if all(violation.kind != other.kind for other in self.violations):
            self.violations.append(violation)

    def _check_unchanged(self, variable: str, arrays: Sequence[Any], writer: str) -> None:
        is_output = variable == "outputs"
        snapshots = self.outputs if is_output else self.gradients
        for index, (array, snapshot) in enumerate(zip(arrays, snapshots, strict=True)):
            if self._is_array(array) and not self._library.have_same_bits(array, snapshot):
                name = self.name_output(index) if is_output else self.name_gradient(index)
                message = f"{name} is overwritten by {writer}"
                self._add_violation(Violation("aliased", name, message, f"{variable}[{index}]"))

    def _check_inputs(self, writer: str) -> None:
        for index, array in enumerate((*self.operands, *self.cotangents)):
            if not (array and array.is_changed()):
                continue
            if array.has_changed_gaps():
                message = f"{writer} writes to the storage of {array.name}, outside its elements"
                self._add_violation(Violation("out-of-bounds", array.name, message, str(index)))
            elif index not in self.behavior.mutable:
                hint = "; if that is intended, list it in `mutates`" * (index < len(self.operands))
                message = f"{writer} changes {array.name}{hint}"
                self._add_violation(Violation("mutated", array.name, message, str(index)))

    def _check_aliases(self, outputs: Sequence[Any]) -> None:
        views, indices = [operand.view for operand in self.operands], range(len(outputs))
        names = [*(operand.name for operand in self.operands), *map(self.name_output, indices)]
        expressions = [f"inputs[{index}]" for index in range(len(views))]
        expressions += [f"outputs[{index}]" for index in indices]
        aliases = find_aliases(self._library, views, outputs) - self.behavior.aliases
        for first, second in sorted(aliases):
            if first not in self.behavior.mutable:
                message = f"{names[second]} shares memory with {names[first]}"
                pair = expressions[second], expressions[first]
                self._add_violation(Violation("aliased", names[second], message, *pair))

    def _check_devices(self, outputs: Sequence[Any]) -> None:
        pairs = zip(outputs, self.behavior.output_devices, strict=False)
        for index, (output, expected) in enumerate(pairs):
            actual = self._library.get_device(output) if self._is_array(output) else expected
            if expected and actual != expected:
                name = self.name_output(index)
                message = f"{name} is on {actual}, expected {expected}"
                self._add_violation(Violation("dtype", name, message, f"outputs[{index}]"))
                self.is_comparable = False
