"""Matching the parameters of a user's kernel to those of an op."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter
from operator import attrgetter
from typing import Any

from opconform.backends.adapters.user_kernel import Argument, Passing
from opconform.conformance.kernel_check.interface import Interface
from opconform.conformance.kernel_check.synonyms import rank_name_match
from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, as_dtype
from opconform.oracle.registry import REQUIRED

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_EXECUTION_SETTINGS = ("out", "inplace", "device", "stream")
"""Kernel parameters that cannot be another name for a parameter of the op."""
_DERIVED_WHEN_NULL = ("eps", "scale")
"""For these, None asks the library to compute a number, which a kernel usually requires."""
_SCALAR_ANNOTATION = {"int", "float", "None", "Optional", "Union", "typing", "class"}
_SCALAR_ANNOTATION |= {"SupportsInt", "SupportsFloat", "SupportsIndex", "number", "Number"}

Sources = dict[str, tuple[str, ...]]
"""For each matched name of the kernel, the op's parameters that supply its value."""


@dataclass(frozen=True)
class Binding:
    """How the arguments of an op reach a kernel."""

    arguments: tuple[Argument, ...] | None
    """None if the kernel is called as the dialect calls the library's function."""
    fixed: Mapping[str, Any]
    untested: tuple[str, ...] = ()
    """The op's parameters that are neither passed nor fixed."""
    non_null: frozenset[str] = field(default_factory=frozenset)
    scalar_only: frozenset[str] = field(default_factory=frozenset)


def parse_dtype(dtype: Any) -> DType:
    """Accept a name, or the dtype object of NumPy, torch or JAX, which ends in its name."""
    return as_dtype(getattr(dtype, "__name__", str(dtype)).rpartition(".")[2])


def _list_op_parameters(signature: Signature) -> list[str]:
    op = signature.op
    names = dict.fromkeys((*op.positional, *op.operands, *signature.parameters))
    return [name for name in names if name not in signature.rule.without]


def _is_required(signature: Signature, name: str) -> bool:
    return signature.defaults.get(name, REQUIRED) is REQUIRED


def _match_names(signature: Signature, op_names: Sequence[str], names: Collection[str]) -> Sources:
    """Pair names, the best matches first. Attention's `attn_mask` gets both `mask` and `bias`."""
    candidates = [
        (rank, op_name, name)
        for op_name in op_names
        for name in names
        if (rank := rank_name_match(signature.op, op_name, name)) is not None
    ]
    sources: Sources = {}
    for _, op_name, name in sorted(candidates, key=lambda candidate: candidate[0]):
        is_free = name not in sources or (name.endswith("mask") and name != "mask")
        if is_free and not any(op_name in assigned for assigned in sources.values()):
            sources[name] = (*sources.get(name, ()), op_name)
    return sources


def _list_remaining(op_names: Sequence[str], sources: Sources) -> list[str]:
    return [name for name in op_names if not any(name in assigned for assigned in sources.values())]


def _validate_op_names(signature: Signature, argument: str, names: Collection[Any]) -> None:
    op_names = _list_op_parameters(signature)
    for name in names:
        if name not in op_names:
            raise ValueError(
                f"{argument}= names {name!r}, which is not a parameter of {signature.op.name}; "
                f"its parameters are {', '.join(op_names)}"
            )


def _read_mapping(
    signature: Signature, interface: Interface, mapping: Mapping[str, str | None]
) -> Sources:
    targets = [name for name in mapping.values() if name is not None]
    _validate_op_names(signature, "parameters", targets)
    for name in targets:
        if targets.count(name) > 1:
            raise ValueError(f"parameters= maps more than one parameter of the kernel to {name!r}")
    declared = interface.parameters
    if declared is not None and not any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in declared
    ):
        names = [
            *(parameter.name for parameter in declared),
            *interface.bound,
            *interface.attributes,
        ]
        for name in mapping:
            if name not in names:
                raise ValueError(
                    f"parameters= has the key {name!r}, which is not a parameter of the kernel; "
                    f"its parameters are {', '.join(names)}"
                )
    return {name: (target,) if target else () for name, target in mapping.items()}


def _convert_fixed_value(name: str, value: Any) -> Any:
    if name in ("dtype", "out_dtype") and value is not None:
        return parse_dtype(value)
    if isinstance(value, tuple | list):
        return tuple(_convert_fixed_value(name, item) for item in value)
    if not isinstance(value, int | float | str | None):
        raise TypeError(
            f"{name} is fixed to a {type(value).__name__}; only None, a Python number, a string "
            f"or a tuple can be fixed. Let the kernel take {name} as a parameter"
        )
    return value


def _list_annotation_names(parameter: Parameter) -> set[str]:
    annotation = "" if parameter.annotation is parameter.empty else str(parameter.annotation)
    return set(re.findall(r"\w+", annotation))


def _accepts_null(signature: Signature, parameter: Parameter, op_name: str) -> bool:
    if parameter.default is None:
        return True
    if annotation := _list_annotation_names(parameter):
        return not annotation.isdisjoint({"None", "NoneType", "Optional", "Any"})
    if parameter.default is not parameter.empty:
        return False
    if op_name == "axis":
        return Axis.NONE in signature.rule.axis
    return op_name not in (*signature.op.operands, *_DERIVED_WHEN_NULL)


def _takes_only_scalars(signature: Signature, parameter: Parameter, op_name: str) -> bool:
    """An annotation decides; for an operand or an axis, a numeric default does too."""
    if annotation := _list_annotation_names(parameter):
        return annotation != {"None"} and annotation <= _SCALAR_ANNOTATION
    has_numeric_default = isinstance(parameter.default, int | float)
    op = signature.op
    is_array = op_name in op.optional_operands and op_name not in signature.rule.scalars
    return has_numeric_default and op_name in (*op.operands[1:], "axis") and not is_array


def _is_library_function(signature: Signature, interface: Interface, library: str) -> bool:
    """Return whether the kernel is the dialect's function, or a library builtin like it."""
    function = getattr(interface.function, "func", interface.function)
    with suppress(AttributeError):
        name = signature.function.rpartition(":")[2]
        if attrgetter(name)(sys.modules.get(library)) is function:
            return True
    owner = getattr(function, "__objclass__", function)
    package = (getattr(owner, "__module__", None) or "").partition(".")[0]
    return interface.parameters is None and package == library


def _match_positions(
    signature: Signature, declared: Sequence[Parameter], sources: Sources, op_names: Sequence[str]
) -> Sources:
    """Give the positional parameters of the op that no name matched to the kernel's, in order."""
    operands = [name for name in op_names if name in signature.op.positional]
    matched: Sources = {}
    for parameter in declared:
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.name in operands:
            matched[parameter.name] = (operands.pop(operands.index(parameter.name)),)
    for index, parameter in enumerate(declared):
        if parameter.name in sources or parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
            continue
        # A later parameter with a default of its own, such as block=128, is not an operand.
        is_optional = parameter.default is None and parameter.name not in _EXECUTION_SETTINGS
        if not (operands and (index == 0 or is_optional or parameter.default is parameter.empty)):
            break
        matched[parameter.name] = (operands.pop(0),)
    return matched


def _build_arguments(
    signature: Signature, declared: Sequence[Parameter], sources: Sources, remaining: list[str]
) -> list[Argument]:
    """Return the kernel's arguments. `*args` and `**kwargs` get the `remaining` op parameters."""
    op, arguments = signature.op, []
    variadic = next(
        (parameter for parameter in declared if parameter.kind is parameter.VAR_POSITIONAL), None
    )
    starred = [name for name in remaining if name in op.positional] if variadic else []

    def add_argument(name: str, op_names: Sequence[str], passing: Passing, default: Any) -> None:
        if op_names and op_names[0] not in op.operands:
            op_default = signature.defaults.get(op_names[0], REQUIRED)
            arguments.append(
                Argument(name, tuple(op_names), passing, op_default, op_default is REQUIRED)
            )
        else:
            is_optional = default is not Parameter.empty
            arguments.append(
                Argument(
                    name, tuple(op_names), passing, default if is_optional else None, is_optional
                )
            )

    is_leading_operand = True
    for parameter in declared:
        op_names = sources.get(parameter.name, ())
        is_leading_operand &= (
            parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            or parameter.kind is parameter.POSITIONAL_ONLY
        )
        is_leading_operand &= bool(op_names) and op_names[0] in op.positional
        precedes_starred = bool(starred) and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if parameter.kind is parameter.POSITIONAL_ONLY or is_leading_operand or precedes_starred:
            add_argument(parameter.name, op_names, "position", parameter.default)
        elif op_names and parameter.kind not in _VARIADIC:
            add_argument(parameter.name, op_names, "keyword", parameter.default)
    for name in starred:
        unpacks = name == signature.rule.variadic
        add_argument(name, [name], "unpacked" if unpacks else "position", None)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
        for name in (candidate for candidate in remaining if candidate not in starred):
            if not (name in op.operands and _is_required(signature, name)):
                add_argument(name, [name], "keyword", None)
    return arguments


def _refuse_mismatch(
    signature: Signature, declared: Sequence[Parameter], untested: list[str], unmatched: list[str]
) -> None:
    """Raise TypeError if the kernel cannot be called, or if a parameter may be misnamed."""
    op = signature.op
    missing = [name for name in untested if _is_required(signature, name)]
    unfilled = [p.name for p in declared if p.name in unmatched and p.default is p.empty]
    if missing or unfilled:
        keywords = [name for name in _list_op_parameters(signature) if name not in op.positional]
        causes = [f"the kernel's {name} would get no value" for name in unfilled]
        causes += [f"no parameter of the kernel matches the required {name}" for name in missing]
        raise TypeError(
            f"{op.name} is called with ({', '.join(op.positional)}) and may be given "
            f"{', '.join(keywords) or 'nothing else'}, but the kernel takes "
            f"({', '.join(parameter.name for parameter in declared)}): "
            f"{'; '.join(causes)}. Map names with "
            f"parameters={{kernel name: op name}}, set constants with fixed={{op name: value}}, "
            f"or wrap the kernel in a lambda"
        )
    suspects = [name for name in unmatched if name not in _EXECUTION_SETTINGS]
    if untested and suspects:
        raise TypeError(
            f"the kernel's {', '.join(suspects)} matches no parameter of {op.name}, and "
            f"{op.name}'s {', '.join(untested)} would not be tested. If they correspond, map them, "
            f"as in parameters={{{suspects[0]!r}: {untested[0]!r}}}; if not, pass "
            f"parameters={dict.fromkeys(suspects)!r}"
        )


def bind_parameters(
    signature: Signature,
    interface: Interface,
    library: str,
    mapping: Mapping[str, str | None],
    fixed: Mapping[str, Any],
) -> Binding:
    """Match the kernel's parameters: by `mapping`, then by name or synonym, then by position.

    `library` is the name of the backend's module. `fixed` is by the op's parameter names.
    """
    op, op_names = signature.op, _list_op_parameters(signature)
    _validate_op_names(signature, "fixed", fixed)
    sources = _read_mapping(signature, interface, mapping)
    declared = interface.parameters
    if declared is None:
        declared = [
            Parameter(name, Parameter.POSITIONAL_ONLY)
            for name in _list_remaining(op.positional, sources)
            if _is_required(signature, name)
        ]
    named = [parameter.name for parameter in declared if parameter.kind not in _VARIADIC]

    def match_names(names: Collection[str]) -> None:
        unmatched_names = [name for name in names if name not in sources]
        sources.update(_match_names(signature, _list_remaining(op_names, sources), unmatched_names))

    match_names([*named, *interface.bound])
    match_names(interface.attributes)
    remaining = [name for name in _list_remaining(op_names, sources) if name not in fixed]
    sources |= _match_positions(signature, declared, sources, remaining)
    for parameter in declared:
        # A mask that cannot be None is the boolean one in every call.
        if len(sources.get(parameter.name, ())) > 1 and not _accepts_null(
            signature, parameter, "mask"
        ):
            sources[parameter.name] = ("mask",)

    # A module's tensors, and the shape that goes with them, are replaced in each call.
    attributes = {
        n: v for n, v in interface.attributes.items() if sources.get(n) and n not in named
    }
    replaced = [n for n in attributes if sources[n][0] in (*op.operands, "normalized_shape")]
    replaced = [
        n for n in replaced if n in interface.tensor_attributes or sources[n][0] not in op.operands
    ]
    constants = {
        op_name: value
        for name, value in {**attributes, **interface.bound}.items()
        for op_name in sources.get(name, ())
        if name not in replaced
    }
    constants = {name: _convert_fixed_value(name, v) for name, v in {**constants, **fixed}.items()}
    if not mapping and _is_library_function(signature, interface, library):
        return Binding(None, constants)

    arguments = _build_arguments(signature, declared, sources, _list_remaining(op_names, sources))
    arguments += [Argument(name, sources[name], "attribute") for name in replaced]
    for name in mapping.keys() - {*named, *interface.bound, *interface.attributes}:
        for op_name in sources[name]:
            default = signature.defaults.get(op_name, REQUIRED)
            arguments.append(Argument(name, (op_name,), "keyword", default, default is REQUIRED))
    passed = {op_name for argument in arguments for op_name in argument.sources}
    untested = [name for name in op_names if name not in passed and name not in constants]
    unmatched = [name for name in (*named, *interface.tensor_attributes) if name not in sources]
    unmatched += [p.name for p in declared if sources.get(p.name) == () and p.default is p.empty]
    _refuse_mismatch(signature, declared, untested, unmatched)

    pairs = [
        (parameter, sources[parameter.name][0])
        for parameter in declared
        if len(sources.get(parameter.name, ())) == 1
    ]
    pairs = [(parameter, op_name) for parameter, op_name in pairs if op_name not in constants]
    non_null = {
        op_name for parameter, op_name in pairs if not _accepts_null(signature, parameter, op_name)
    }
    non_null |= {sources[name][0] for name in replaced}
    scalars = {
        op_name
        for parameter, op_name in pairs
        if _takes_only_scalars(signature, parameter, op_name)
    }
    return Binding(
        tuple(arguments), constants, tuple(untested), frozenset(non_null), frozenset(scalars)
    )
