"""Which ops a program may call, and how often. Both follow from the ops' declarations."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import cache

from opconform.oracle.dialects.signature import Signature, restrict_dtypes
from opconform.oracle.dtypes import DTypes, Kind, int32
from opconform.oracle.families import declaration as families
from opconform.oracle.interpreter.execution import Target
from opconform.oracle.registry import ArgumentKind, Op
from opconform.oracle.traits import Traits
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.scenarios import Scenario

_EXCLUDED_FAMILIES = (families.QUERY, families.RANDOM, families.FOREACH)
"""They return Python values, values that are not unique, or lists."""
_EXCLUDED_OPS = ("histogramdd", "from_dlpack")
"""The first returns nested tuples. The second takes no NumPy scalar, which a 0-d result may be."""


class Role(Enum):
    """What a statement contributes to a program."""

    ELEMENTWISE = auto()
    VIEW = auto()
    UPDATE = auto()
    """The in-place form of an op that computes."""
    ASSIGNMENT = auto()
    """A write of other elements to some or all of an array."""
    REDUCTION = auto()
    MOVEMENT = auto()
    CAST = auto()
    OTHER = auto()


WRITE_ROLES = (Role.UPDATE, Role.ASSIGNMENT)


def make_target(
    dialect: str,
    signatures: Iterable[Signature],
    dtypes: DTypes,
    traits: Traits,
    *,
    allows_writes: bool,
) -> Target:
    """Return the target with those of `signatures` and `dtypes` that programs can use."""
    real_dtypes = tuple(dtype for dtype in dtypes if dtype.kind is not Kind.COMPLEX)
    usable = {}
    for signature in (restrict_dtypes(signature, real_dtypes) for signature in signatures):
        op = signature.op
        # A call wrapper other than an attribute access makes calls outside the library.
        if (
            signature.accepts
            and op.family not in _EXCLUDED_FAMILIES
            and signature.function.rpartition(":")[0] in ("", "attribute")
            and op.name not in _EXCLUDED_OPS
            and op.since <= signature.version
            and (not op.required_trait or getattr(traits, op.required_trait))
            and (allows_writes or not op.mutates_operand)
            and is_scenario_applicable(signature, Scenario.BASIC)
        ):
            usable[op.name] = signature
    return Target(dialect, usable, real_dtypes, traits, allows_writes)


def _get_role(target: Target, signature: Signature) -> Role:
    op, rules = signature.op, target.view_rules
    if op.name in rules.view_ops | rules.contiguous_view_ops:
        return Role.VIEW
    if op.family is families.ELEMENTWISE:
        return Role.ELEMENTWISE
    if op.family in (families.REDUCTION, families.SCAN, families.SLICEWISE):
        return Role.REDUCTION
    if signature.required.intersection(op.find_arguments(ArgumentKind.DTYPE)):
        return Role.CAST
    return Role.MOVEMENT if op.family.exact else Role.OTHER


def _get_weight(op: Op) -> int:
    """Prefer ops that are exact on integers, most of all basic arithmetic and assignment."""
    is_basic = op.correctly_rounded or (op.mutates_operand and not op.required_trait)
    weight = 2 * (4 if int32 in op.dtypes else 1) * (3 if is_basic else 1)
    return weight // 2 if op.alias_of or op.required_trait else weight


@cache
def group_ops(target: Target) -> dict[Role, list[list[str]]]:
    """Return, for each role, one weighted list of op names for each family."""
    groups: dict[Role, dict[str, list[str]]] = {role: defaultdict(list) for role in Role}
    for name, signature in target.signatures.items():
        op = signature.op
        roles = [] if op.mutates_operand else [_get_role(target, signature)]
        if target.allows_writes and (signature.inplace or op.mutates_operand):
            is_assignment = op.family.exact or op.family is families.SCATTER
            roles.append(Role.ASSIGNMENT if is_assignment and len(op.operands) > 1 else Role.UPDATE)
        for role in roles:
            groups[role][op.family.name] += [name] * _get_weight(op)
    # A large family gets more statements than a small one, but not in proportion to its size.
    return {
        role: [names for names in lists.values() for _ in range(round(len(names) ** 0.75))]
        for role, lists in groups.items()
        if lists
    }


_ROLE_WEIGHTS = (
    (6, 3, 2, 2, 2, 3, 1, 1),
    (2, 4, 4, 4, 0, 3, 0, 0),
    (3, 0, 4, 4, 1, 3, 0, 0),
    (8, 1, 0, 0, 3, 2, 2, 0),
    (3, 3, 0, 0, 2, 5, 1, 2),
)
"""In the order of `Role`: a balanced mix, and ones that stress aliasing, the order of writes, fused
reductions and index arithmetic."""


def draw_role_mix(source: ChoiceSource, target: Target, excluded: Collection[Role]) -> list[Role]:
    """Return a weighted list of roles. Programs that lack some roles go deeper into the others."""
    roles = [role for role in group_ops(target) if role not in excluded]
    weights = dict(zip(Role, source.choose(_ROLE_WEIGHTS), strict=True))
    return [role for role in roles for _ in range(weights[role])] or roles
