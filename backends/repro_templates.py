"""Source templates from which a standalone reproduction script is built for an adapter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ARRAY_API_STEPS = {
    "reshape": "{xp}.reshape({array}, {argument})",
    "permute_dims": "{xp}.permute_dims({array}, {argument})",
    "broadcast_to": "{xp}.broadcast_to({array}, {argument})",
    "flip": "{xp}.flip({array}, axis={argument})",
    "copy": "{xp}.asarray({array}, copy=True)",
}


@dataclass(frozen=True)
class ReproTemplates:
    """The source code that does in a reproduction script what the adapter does in a run.

    In `call`, `gradients` and `path`, {function} is the function name, {positional} and {keywords}
    are the arguments, and {call} is the call expression.
    """

    imports: str
    namespace: str
    elements: str
    """An expression for the elements of `array` as a flat Python list."""
    steps: Mapping[str, str] = field(default_factory=lambda: ARRAY_API_STEPS)
    """An expression for each view operation, given {array} and {argument}."""
    call: str = ""
    """The call expression, if functions are not attributes of the namespace."""
    gradients: str = ""
    """An expression for the gradients of {inputs}, given {cotangents}."""
    path: str = ""
    lazy: bool = False
    """Whether an array may be computed only when it is read."""
    around: str = "{call}"
    """An expression that wraps each {call}."""
    vector: str = ""
    """Converts the NumPy vector {array} of {dtype} to the library's type, if `asarray` does not."""
    definitions: Mapping[str, str] = field(default_factory=dict)
    """The source of each function that the other templates, or the dialect, may refer to."""
    derivatives: str = 'differentiate("{mode}", lambda {inputs}: {call}, [{inputs}], [{seeds}])'
    """An expression for the derivatives with respect to {inputs} in {mode}, given {seeds}."""


def make_library_templates(imports: str, adapter: str, namespace: str = "np") -> ReproTemplates:
    """Return the templates for a library that is its adapter, built by the expression `adapter`."""
    arguments = '"{function}", [{positional}], dict({keywords})'
    return ReproTemplates(
        imports=f"{imports}\n\nlibrary = {adapter}",
        namespace=namespace,
        elements="array.reshape(-1).tolist()",
        steps={**ARRAY_API_STEPS, "permute_dims": "{array}.transpose({argument})"},
        call=f"library.call({arguments})",
        gradients=f"library.vjp({arguments}, [{{inputs}}], [{{cotangents}}])",
        derivatives=f'library.differentiate("{{mode}}", {arguments}, [{{inputs}}], [{{seeds}}])',
        path=f"library.path({arguments})",
    )
