"""Dimensions: the groups of axes that vary together, from `shapes` or by probing the reference."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations
from math import gcd, lcm

from opconform.oracle.tensors.array import Shape

AxisIndex = tuple[int, int]
"""The index of an operand, and that of one of its axes."""

ShapeProbe = Callable[[tuple[Shape, ...]], bool]
"""Returns whether the reference accepts operands of these shapes."""

_MAX_PROBES_PER_AXIS = 150


@dataclass(frozen=True)
class Dim:
    """The sizes that a kernel supports along one named dimension."""

    multiple_of: int = 1
    min: int = 0
    max: int | None = None

    def __post_init__(self) -> None:
        for name, lowest in (("multiple_of", 1), ("min", 0), ("max", 0)):
            value = getattr(self, name)
            if not (type(value) is int and value >= lowest) and (name, value) != ("max", None):
                raise ValueError(f"Dim: {name} must be an integer >= {lowest}, got {value!r}")
        if self.max is not None and self.round_size(self.min) not in self:
            raise ValueError(f"{self} allows no size")

    def __contains__(self, size: int) -> bool:
        is_in_range = self.min <= size and (self.max is None or size <= self.max)
        return is_in_range and size % self.multiple_of == 0

    def round_size(self, size: int) -> int:
        """Return the smallest allowed size >= `size`, or the largest one if there is none."""
        size = -(-max(size, self.min) // self.multiple_of) * self.multiple_of
        return size if self.max is None else min(size, self.max - self.max % self.multiple_of)


@dataclass(frozen=True)
class Dimension:
    name: str
    axes: Mapping[AxisIndex, int]
    """The extent of each axis is its factor here times the size of the dimension."""
    example_size: int
    allowed: Dim = Dim()
    """The sizes that the user declared, and whose multiple the reference accepts."""
    min_nonempty_size: int = 1
    """The smallest positive size that the reference accepts, such as a convolution's window."""
    is_declared: bool = False
    multiplier_index: int | None = None
    """Its extents are also multiplied by the size of this dimension, as query heads are by the
    number of key heads."""

    @property
    def is_fixed(self) -> bool:
        return self.allowed.min == self.allowed.max

    def round_size(self, size: int) -> int:
        return self.allowed.round_size(size and max(size, self.min_nonempty_size))


@dataclass(frozen=True)
class ShapeModel:
    """Maps one size for each dimension to the shapes of all operands."""

    example_shapes: tuple[Shape, ...]
    dimensions: tuple[Dimension, ...]

    @property
    def example_sizes(self) -> tuple[int, ...]:
        return tuple(dimension.example_size for dimension in self.dimensions)

    def compute_shapes(self, sizes: Sequence[int]) -> tuple[Shape, ...]:
        extents: dict[AxisIndex, int] = {}
        for dimension, size in zip(self.dimensions, sizes, strict=True):
            if dimension.multiplier_index is not None:
                size *= sizes[dimension.multiplier_index]
            extents |= {axis: factor * size for axis, factor in dimension.axes.items()}
        return _replace_extents(self.example_shapes, extents)


def _replace_extents(
    shapes: Sequence[Shape], extents: Mapping[AxisIndex, int]
) -> tuple[Shape, ...]:
    return tuple(
        tuple(extents.get((operand, axis), extent) for axis, extent in enumerate(shape))
        for operand, shape in enumerate(shapes)
    )


def parse_shapes(shapes: object, names: Sequence[str]) -> list[list[tuple[int, str]]]:
    """Return (factor, name) for each axis of each operand. A fixed extent has an empty name."""
    specs = (shapes,) if isinstance(shapes, str) else shapes
    if not isinstance(specs, tuple | list) or not all(isinstance(spec, str) for spec in specs):
        raise TypeError(f"shapes must be strings such as ('rows hidden', 'hidden'), got {shapes!r}")
    if len(specs) != len(names):
        raise ValueError(
            f"shapes needs one string for each of the {len(names)} tensors ({', '.join(names)}), "
            f"got {len(specs)}"
        )
    return [[_parse_axis(token, spec) for token in spec.split()] for spec in specs]


def _parse_axis(token: str, spec: str) -> tuple[int, str]:
    if token.isdecimal():
        return int(token), ""
    if not (match := re.fullmatch(r"(?:([1-9]\d*)\*)?([^\W\d]\w*)", token)):
        raise ValueError(
            f"shapes: {token!r} in {spec!r} must be a name, an integer, or a product like 2*hidden"
        )
    return int(match[1] or 1), match[2]


def parse_dims(dims: object, names: Sequence[str]) -> dict[str, Dim]:
    """Return a `Dim` for each entry of `dims`. An integer fixes the size."""
    if not isinstance(dims, Mapping | None):
        raise TypeError(f"dims must map names to a Dim or an integer, got {dims!r}")
    parsed = {}
    for name, value in (dims or {}).items():
        if name not in names:
            known_names = ", ".join(dict.fromkeys(filter(None, names))) or "no dimension"
            raise ValueError(f"dims has {name!r}, but shapes names {known_names}")
        if not (isinstance(value, Dim) or (type(value) is int and value >= 0)):
            raise ValueError(f"dims[{name!r}] must be a Dim or an integer >= 0, got {value!r}")
        parsed[name] = value if isinstance(value, Dim) else Dim(min=value, max=value)
    return parsed


def declare_dimensions(
    shapes: object, dims: object, names: Sequence[str], example_shapes: Sequence[Shape]
) -> list[Dimension]:
    """Return the dimensions that `shapes` names. Raise ValueError if the example disagrees."""
    specs = parse_shapes(shapes, names) if shapes is not None else []
    allowed = parse_dims(dims, [name for spec in specs for _, name in spec])
    axes: dict[str, dict[AxisIndex, int]] = {}
    sizes: dict[str, int] = {}
    for operand, spec in enumerate(specs):
        shape = example_shapes[operand]
        prefix = f"shapes[{operand}] contradicts the example, where {names[operand]} has {shape=}"
        if len(spec) != len(shape):
            raise ValueError(f"{prefix}: it names {len(spec)} axes")
        for axis, ((factor, name), extent) in enumerate(zip(spec, shape, strict=True)):
            expected = factor * sizes.setdefault(name, extent // factor) if name else factor
            if extent != expected:
                source = f" ({name} = {sizes[name]})" if name else ""
                raise ValueError(f"{prefix}: axis {axis} would have size {expected}{source}")
            if name:
                axes.setdefault(name, {})[operand, axis] = factor
    for name, dim in allowed.items():
        # A fixed size or a minimum may request a larger size than that of the example.
        if dim.min != dim.max and sizes[name] not in replace(dim, min=0):
            raise ValueError(
                f"dims[{name!r}] = {dim} contradicts the example, where {name} = {sizes[name]}"
            )
    return [
        Dimension(
            name, axes[name], sizes[name], allowed.get(name, Dim()), is_declared=name in allowed
        )
        for name in axes
    ]


def infer_dimensions(
    names: Sequence[str],
    example_shapes: Sequence[Shape],
    variable_indices: Sequence[int],
    input_count: int,
    accepts: ShapeProbe,
) -> list[Dimension]:
    """Find the smallest groups of axes whose extents the reference lets double together.

    The first `input_count` shapes are those of array inputs. The other `variable_indices` are
    integer arguments, each as a vector of that length, which may join a group but not start one.
    """
    extents = {
        (operand, axis): extent
        for operand in variable_indices
        for axis, extent in enumerate(example_shapes[operand])
        if extent > 1
    }
    groups: list[list[AxisIndex]] = []
    free = list(extents)
    for axis in extents:
        if axis not in free or axis[0] >= input_count:
            continue
        for group in islice(_list_candidate_groups(axis, free, extents), _MAX_PROBES_PER_AXIS):
            if accepts(_replace_extents(example_shapes, {a: 2 * extents[a] for a in group})):
                groups.append(sorted(group))
                free = [other for other in free if other not in group]
                break
    # A reference that reads only `table[:length]` lets the table grow alone, but not the length.
    for group in groups:
        equal = [a for a in free if a[0] < input_count and extents[a] == extents[group[0]]]
        subsets = (s for count in range(len(equal), 0, -1) for s in combinations(equal, count))
        for subset in islice(subsets, _MAX_PROBES_PER_AXIS):
            doubled = {axis: 2 * extents[axis] for axis in (*group, *subset)}
            if accepts(_replace_extents(example_shapes, doubled)):
                group += subset
                free = [other for other in free if other not in subset]
                break
    groups = _merge_parallel_groups(groups, example_shapes)
    # A size-1 axis may be one that broadcasts. It varies only as the batch of equal operands.
    unit_batch = [(i, 0) for i in range(input_count) if example_shapes[i][:1] == (1,)]
    if (0, 0) in unit_batch and len({example_shapes[i] for i, _ in unit_batch}) == 1:
        extents |= dict.fromkeys(unit_batch, 1)
        groups.insert(0, unit_batch)
    dimensions = []
    for group in groups:
        size = gcd(*(extents[axis] for axis in group))
        factors = {axis: extents[axis] // size for axis in group}
        operand, axis_index = named_axis = min(group, key=factors.__getitem__)
        divisor = f"/{factors[named_axis]}" * (factors[named_axis] > 1)
        dimensions.append(
            Dimension(f"{names[operand]}.shape[{axis_index}]{divisor}", factors, size)
        )
    return dimensions


def _list_candidate_groups(
    axis: AxisIndex, free: Sequence[AxisIndex], extents: Mapping[AxisIndex, int]
) -> Iterator[list[AxisIndex]]:
    """Yield groups that contain `axis`: subsets of the equal extents, then with other extents."""
    equal = [other for other in free if other != axis and extents[other] == extents[axis]]
    if len(equal) > 6:
        yield from ([axis], [axis, *(other for other in equal if other[1] == axis[1])])
        yield [axis, *equal]
    for count in range(len(equal) + 1):
        yield from ([axis, *subset] for subset in combinations(equal, count))
    other_extents = sorted({extents[other] for other in free} - {extents[axis]})
    for count in range(1, len(other_extents) + 1):
        for chosen in combinations(other_extents, count):
            yield [axis, *equal, *(other for other in free if extents[other] in chosen)]
        if count == 1:
            yield from ([axis, other] for other in free if extents[other] != extents[axis])


def _merge_parallel_groups(
    groups: list[list[AxisIndex]], shapes: Sequence[Shape]
) -> list[list[AxisIndex]]:
    """Join groups that have the same axis and extent in operands of one rank above 2.

    The example is then that of self-attention, for instance, whose kernel need not support the
    different query and key lengths that its reference happens to accept. The same holds for
    tables of equal shape after the first operand, such as sines and cosines.
    """
    merged: list[list[AxisIndex]] = []

    def list_positions(group: list[AxisIndex]) -> set[tuple[int, int, int]]:
        return {
            (len(shapes[i]), axis, shapes[i][axis])
            for i, axis in group
            if len(shapes[i]) > 2 or (i > 0 and shapes.count(shapes[i]) > 1)
        }

    for group in groups:
        for target in merged:
            shares_operand = {i for i, _ in group} & {i for i, _ in target}
            if list_positions(group) & list_positions(target) and not shares_operand:
                target += group
                break
        else:
            merged.append(list(group))
    return merged


def _factor_dimensions(model: ShapeModel, accepts: ShapeProbe) -> ShapeModel:
    """Where the reference needs one size to divide another, vary their quotient instead."""
    dimensions = list(model.dimensions)
    for index, divisor_index in permutations(range(len(dimensions)), 2):
        dimension, divisor = dimensions[index], dimensions[divisor_index]
        size, divisor_size = dimension.example_size, divisor.example_size
        is_factored = any(dimension.multiplier_index is not None for dimension in dimensions)
        is_candidate = size > divisor_size > 1 and size % divisor_size == 0
        if not is_candidate or is_factored or dimension.is_declared:
            continue

        def accepts_pair(pair: Mapping[int, int]) -> bool:
            sizes = dict(enumerate(model.example_sizes)) | dict(pair)
            return accepts(model.compute_shapes(list(sizes.values())))

        odd_divisor = divisor_size + 1 + divisor_size % 2
        if not accepts_pair({divisor_index: odd_divisor}) and all(
            accepts_pair({index: 2 * odd_divisor + remainder, divisor_index: odd_divisor})
            == (not remainder)
            for remainder in (0, 2)
        ):
            dimensions[index] = replace(
                dimension,
                name=f"{dimension.name}/{divisor.name}",
                example_size=size // divisor_size,
                multiplier_index=divisor_index,
            )
    return replace(model, dimensions=tuple(dimensions))


def build_shape_model(
    dimensions: Sequence[Dimension], example_shapes: Sequence[Shape], accepts: ShapeProbe
) -> ShapeModel:
    """Probe the step and the minimum of each dimension, and fix those that the reference fixes."""
    model = _factor_dimensions(ShapeModel(tuple(example_shapes), tuple(dimensions)), accepts)
    sizes = list(model.example_sizes)
    probed = []
    for index, dimension in enumerate(model.dimensions):

        def accepts_size(size: int, index: int = index) -> bool:
            return accepts(model.compute_shapes([*sizes[:index], size, *sizes[index + 1 :]]))

        size, allowed = dimension.example_size, dimension.allowed
        if dimension.is_fixed:
            if not accepts_size(allowed.min):
                raise ValueError(f"the reference raises for {dimension.name} = {allowed.min}")
            probed.append(dimension)
            continue
        divisors = [step for step in range(1, 1025) if size % step == 0]
        steps = [*divisors[:12], size or 1]
        step = next((step for step in steps if accepts_size(size + step)), 0)
        if not step:
            probed.append(replace(dimension, allowed=Dim(min=size, max=size)))
            continue
        step = lcm(step, allowed.multiple_of)
        candidates = [
            n * step for n in (1, 2, 3, 4, 5, 7, 9, 12, 16, 24, 32, 64) if n * step < size
        ]
        minimum = next(filter(accepts_size, candidates), size or step)
        allowed = replace(allowed, multiple_of=step)
        probed.append(replace(dimension, allowed=allowed, min_nonempty_size=minimum))
    return ShapeModel(model.example_shapes, tuple(probed))
