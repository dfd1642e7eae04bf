"""A standalone script that reproduces a finding. It needs the kernel, but not opconform."""

import builtins
import keyword
import re
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from opconform.conformance.findings.repro_script import select_definitions
from opconform.conformance.reference_check.libraries import ArrayLibrary
from opconform.conformance.reference_check.messages import ArrayRecord, CallDetails, Violation
from opconform.conformance.reference_check.repro_arrays import format_values
from opconform.conformance.reference_check.source_code import quote_function
from opconform.conformance.reference_check.stored_arrays import OTHER_SEED_OFFSET
from opconform.oracle.programs.results import OutputComparison
from opconform.oracle.programs.tolerance import ELEMENT_LIMIT
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.strategies.kernels import case as sequences
from opconform.strategies.kernels.case import KernelCall
from opconform.strategies.kernels.values import EXAMPLE

_LIBRARY_FUNCTIONS = (
    "fill_storage",
    "copy_array",
    "view_storage",
    "overwrite_array",
    "repeat_rows",
    "have_same_bits",
    "share_memory",
    "poison_allocations",
)
_MODULES = ("base64", "faulthandler", "os", "pickle", "sys", "jax", "ml_dtypes", "torch")
_IMPORTS = {
    **{f"{module}.": f"import {module}" for module in _MODULES},
    "jnp.": "import jax.numpy as jnp",
    "np.": "import numpy as np",
    "@contextmanager": "from contextlib import contextmanager",
    "import_module(": "from importlib import import_module",
    "module_from_spec(": "from importlib.util import module_from_spec, spec_from_file_location",
    "inf": "from math import inf, nan",
    "nan": "from math import inf, nan",
    "Path(": "from pathlib import Path",
}
_RESERVED_NAMES = {
    *_MODULES,
    *_LIBRARY_FUNCTIONS,
    *keyword.kwlist,
    *vars(builtins).keys() - {"input"},
    *("kernel", "out", "gradients", "before", "actual", "pairs", "forward", "pull_back"),
    *("generator", "column", "row_kind", "population", "is_masked", "kept_count", "imaginary"),
    *("axis", "inf", "nan", "np", "jnp"),
}
_HANG_SECONDS = 30


def _name_variable(record: ArrayRecord) -> str:
    name = re.sub(r"\W+", "_", record.name).strip("_")
    return f"{name}_" if name in _RESERVED_NAMES else name


def _is_dense(record: ArrayRecord) -> bool:
    is_row_major = record.strides == get_row_major_strides(record.shape)
    return is_row_major and record.storage_size == prod(record.shape)


def _name_storage(record: ArrayRecord) -> str:
    return _name_variable(record) + "_storage" * (not _is_dense(record))


def _format_layout(name: str, record: ArrayRecord) -> list[str]:
    placement = f"{record.offset}, {record.strides}"
    return [
        f"{name}_storage = fill_storage({name}, {record.storage_size}, {placement})",
        f"{name} = view_storage({name}_storage, {record.shape}, {placement})",
    ] * (not _is_dense(record))


class _CallWriter:
    """The variables of the other call in a sequence have the prefix `other_`."""

    def __init__(self, library: str, call: KernelCall, details: CallDetails) -> None:
        self._library, self._call, self._details = library, call, details
        self._names = list(map(_name_variable, details.operands))
        pairs = zip(details.output_paths, details.cotangents, strict=True)
        self._cotangents = {path: record for path, record in pairs if record}

    def _format_inputs(self, prefix: str = "") -> list[str]:
        call, details, lines = self._call, self._details, []
        state_names = [""] * (len(self._names) - len(details.state_names)) + details.state_names
        for index, (record, recipe) in enumerate(zip(details.operands, call.recipes, strict=True)):
            name, seed_offset = prefix + self._names[index], OTHER_SEED_OFFSET * bool(prefix)
            if state_names[index] and recipe == EXAMPLE:
                tensors = "dict([*kernel.named_parameters(), *kernel.named_buffers()])"
                lines.append(f"{name} = {tensors}[{state_names[index]!r}].detach().clone()")
            else:
                lines += format_values(self._library, name, record, recipe, seed_offset)
            if index in call.repeated:
                lines.append(f"{name} = repeat_rows({name}, {call.repeat_count})")
            lines += _format_layout(name, record)
        return lines

    def _format_expression(self, prefix: str) -> str:
        """Return the call of the kernel."""
        details, names = self._details, [prefix + name for name in self._names]
        positional, keywords = details.positional_source, details.keyword_source
        if details.state_names:
            pairs = zip(details.state_names, range(-len(details.state_names), 0), strict=True)
            state = ", ".join(f"{name!r}: arrays[{index}]" for name, index in pairs)
            source = f"torch.func.functional_call(kernel, {{{state}}}, {positional}, {keywords})"
        elif keywords == "{}":
            source = f"kernel({positional[1:-1].removesuffix(',')})"
        else:
            source = f"kernel(**{keywords})"
        if details.mode:
            arguments = f"[{', '.join(names)}], {list(details.variable_indices)}"
            return f"compute_derivatives({details.mode!r}, lambda *arrays: {source}, {arguments})"
        return re.sub(r"arrays\[(-?\d+)\]", lambda match: names[int(match[1])], source)

    def _list_variables(self, prefix: str) -> list[str]:
        return [prefix + self._names[index] for index in self._call.differentiated]

    def _format_forward(self, prefix: str = "", result_prefix: str = "") -> list[str]:
        expression, variables = self._format_expression(prefix), self._list_variables(prefix)
        out, lines = f"{result_prefix}out", []
        if variables and self._library == "jax":
            outputs = ", ".join(f"out{path}" for path in self._cotangents)
            return [
                f"def forward({', '.join(variables)}):",
                f"    out = {expression}",
                f"    return [{outputs}], out",
                f"_, {result_prefix}pull_back, {out} = "
                f"jax.vjp(forward, {', '.join(variables)}, has_aux=True)",
            ]
        for index, name in zip(self._call.differentiated, variables, strict=True):
            if index in self._details.mutated:  # autograd forbids writing to a leaf
                lines.append(f"{name}_leaf = {name}.detach().clone().requires_grad_()")
                lines.append(f"{name} = {name}.detach().copy_({name}_leaf)")
            else:
                lines.append(f"{name}.requires_grad_()")
        return [*lines, f"{out} = {expression}"]

    def _format_backward(self, prefix: str = "", result_prefix: str = "") -> list[str]:
        """With `result_prefix`, the gradients are not checked, and the cotangents are copies."""
        if not self._call.differentiated:
            return []
        template = "copy_array({})" if result_prefix else "{}"
        cotangents = [template.format(_name_variable(g)) for g in self._cotangents.values()]
        target = "gradients = " * (not result_prefix)
        source = "other_" * (result_prefix == "other_")
        if self._library == "jax":
            return [f"{target}{source}pull_back([{', '.join(cotangents)}])"]
        leaves = ", ".join(
            name + "_leaf" * (index in self._details.mutated)
            for index, name in zip(
                self._call.differentiated, self._list_variables(prefix), strict=True
            )
        )
        outputs = [f"{source}out{path}" for path in self._cotangents]
        options = "allow_unused=True" + ", retain_graph=True" * (result_prefix == "first_")
        if len(outputs) == 1:
            arguments = f"{outputs[0]}, [{leaves}], {cotangents[0]}"
            return [f"{target}torch.autograd.grad({arguments}, {options})"]
        pairs = ", ".join(f"({y}, {g})" for y, g in zip(outputs, cotangents, strict=True))
        return [
            f"pairs = list(zip(*[(y, g) for y, g in [{pairs}] if y.requires_grad]))",
            f"{target}torch.autograd.grad(pairs[0], [{leaves}], pairs[1], {options})",
        ]

    def _format_other_call(self, prefix: str) -> list[str]:
        return [*self._format_forward(prefix, "other_"), *self._format_backward(prefix, "other_")]

    def _format_first_call(self) -> list[str]:
        """Return the call that precedes the checked one, on the same storage."""
        call, operands = self._call, self._details.operands
        if call.sequence not in (sequences.REPEATED, sequences.REWRITTEN):
            return []
        is_rewritten = call.sequence == sequences.REWRITTEN
        changed = operands if is_rewritten else [operands[i] for i in self._details.mutated]
        storages = list(map(_name_storage, changed))
        return [
            *(f"{name}_copy = copy_array({name})" for name in storages),
            *(f"overwrite_array({name}, other_{name})" for name in storages if is_rewritten),
            *self._format_other_call(""),
            *(f"overwrite_array({name}, {name}_copy)" for name in storages),
        ]

    def _translate(self, expression: str) -> str:
        """Return the script's expression for one of `Violation`."""
        tables = {
            "inputs": self._names,
            "outputs": [f"out{path}" for path in self._details.output_paths],
        }
        pattern = r"\b(inputs|outputs)\[(\d+)\]"
        return re.sub(pattern, lambda match: tables[match[1]][int(match[2])], expression)

    def format_call(self, violation: Violation | None) -> list[str]:
        call, details = self._call, self._details
        lines = self._format_inputs()
        if call.sequence in (sequences.REWRITTEN, sequences.INTERLEAVED):
            lines += self._format_inputs("other_")
        for record in self._cotangents.values():
            name = _name_variable(record)
            lines += format_values(self._library, name, record, call.cotangent_recipe)
            lines += _format_layout(name, record)
        watched, watched_record = "", None
        if violation and violation.kind in ("mutated", "out-of-bounds"):
            watched_record = [*details.operands, *details.cotangents][int(violation.expression)]
            assert watched_record
            watched = _name_storage(watched_record)
        elif violation and violation.kind == "aliased" and not violation.other_expression:
            watched = self._translate(violation.expression)
        snapshot = [f"before = copy_array({watched})"]
        watches_gradient = watched.startswith("gradients[")
        later_call = self._format_other_call("other_") * (call.sequence == sequences.INTERLEAVED)
        body = self._format_first_call() + snapshot * bool(watched_record) + self._format_forward()
        body += (
            snapshot * bool(watched and not watched_record and not watches_gradient) + later_call
        )
        if call.sequence == sequences.SECOND_BACKWARD:
            body += self._format_backward("", "first_")
        body += self._format_backward()
        body += (snapshot + later_call) * watches_gradient
        if violation and _may_be_unwritten(violation.comparison):
            body = ["with poison_allocations():", *(f"    {line}" for line in body)]
        lines += ["", *body]
        if not violation:
            return lines
        if watched_record and violation.kind == "out-of-bounds" and 0 not in watched_record.strides:
            layout = f"{watched_record.shape}, {watched_record.offset}, {watched_record.strides}"
            elements = _name_variable(watched_record)
            lines.append(f"overwrite_array(view_storage(before, {layout}), {elements})")
        if watched:
            return [*lines, f"assert have_same_bits({watched}, before)"]
        return lines + self._format_assertion(violation)

    def _format_assertion(self, violation: Violation) -> list[str]:
        array, comparison = self._translate(violation.expression), violation.comparison
        if violation.other_expression:
            return [
                f"assert not share_memory({array}, {self._translate(violation.other_expression)})"
            ]
        if violation.kind in ("raised", "crash", "hang"):
            return []
        if not comparison and violation.kind == "dtype":
            return [f"assert {array}.device == {self._names[0]}.device, {array}.device"]
        if not comparison:
            return [f"assert {self._format_count_condition() if array else False}, out"]
        if violation.kind == "shape":
            return [f"assert tuple({array}.shape) == {comparison.shape}, {array}.shape"]
        if violation.kind == "dtype":
            return [
                f"assert str({array}.dtype).split('.')[-1] == {comparison.dtype!r}, {array}.dtype"
            ]
        lines = [f"assert {array} is not None"] * ("returns None" in violation.message)
        if self._call.repeat_count > 1:
            array += f"[-{comparison.shape[0]}:]"
        return lines + _format_value_assertion(array, comparison)

    def _format_count_condition(self) -> str:
        paths = self._details.output_paths
        if paths == [""]:
            return "hasattr(out, 'shape')"
        item_count = len({path.partition("]")[0] for path in paths})
        conditions = [f"out{path} is not None" for path in paths]
        return " and ".join([f"len(out) == {item_count}", *conditions])


def _may_be_unwritten(output: OutputComparison | None) -> bool:
    """Whether the wrong values may be the poison of an allocation, which is NaN for floats."""
    if not (output and output.mismatch and output.mismatch.wrong_elements):
        return False
    return output.mismatch.kind == "nonfinite" or "float" not in output.dtype


def _format_value_assertion(array: str, output: OutputComparison) -> list[str]:
    mismatch = output.mismatch
    assert mismatch
    comment = "# The expected value is the reference's in float64, with a statistical tolerance."
    if mismatch.limit:  # one element of a correct result may exceed the limit on the RMS
        factor = mismatch.limit / ELEMENT_LIMIT
        return [
            comment,
            "assert any([",
            *(
                f"    abs({array}[{e.index}].item() - {e.expected}) <= {e.tolerance * factor:.3g},"
                for e in mismatch.wrong_elements
            ),
            "])",
        ]
    element = mismatch.wrong_elements[0]
    condition = f"abs(actual - {element.expected!r}) <= {element.tolerance:.3g}"
    if element.expected * 0 != 0:
        condition = f"str(actual) == {str(element.expected)!r}"
    index = ", ".join(map(str, element.index)) or "()"
    return [comment, f"actual = {array}[{index}].item()", f"assert {condition}, actual"]


def format_script(
    library: ArrayLibrary,
    kernel_definition: str,
    helpers: Sequence[Callable[..., Any]],
    calls: Sequence[tuple[KernelCall, CallDetails]],
    violation: Violation,
) -> str:
    """Return a program that makes `calls`, and fails as long as the last one has `violation`."""
    lines = [kernel_definition]
    if violation.kind == "hang":
        lines.append(f"faulthandler.dump_traceback_later({_HANG_SECONDS}, exit=True)")
    for index, (call, details) in enumerate(calls, 1):
        if library.NAME == "torch" and (index > 1 or not call.differentiated):
            lines.append(f"torch.set_grad_enabled({bool(call.differentiated)})")
        writer = _CallWriter(library.NAME, call, details)
        lines += ["", *writer.format_call(violation if index == len(calls) else None)]
    body = "\n".join(lines)
    functions = [*(getattr(library, name) for name in _LIBRARY_FUNCTIONS), *helpers]
    definitions = {function.__name__: quote_function(function) for function in functions}
    program = "\n".join([*select_definitions(definitions, body), body])
    imports = {
        line
        for marker, line in _IMPORTS.items()
        if re.search(rf"(?<![\w.'\"]){re.escape(marker)}" + r"\b" * marker.isalpha(), program)
    }
    header = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return f"# {violation.message!r}\n{header}\n\n{program}\n"
