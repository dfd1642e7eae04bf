"""Calls of the linalg ops, on matrices whose structure gives each op something to get wrong."""

from collections.abc import Callable, Sequence
from math import inf, nan, prod
from typing import Any

import numpy as np

from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.derivative_design import Point
from opconform.strategies.generation.levels import Factor, name_generators
from opconform.strategies.generation.registry import (
    SHAPE_LIMITERS,
    InvalidCallMutator,
    register_strategy,
)
from opconform.strategies.inputs.shapes import LARGE_BATCH_SIZE, draw_broadcastable_shape
from opconform.strategies.invalid.mutators import make_extent_mutator, require_convention
from opconform.strategies.scenarios import Scenario

Matrix = Any
"""A two-dimensional NumPy array."""
NormalSampler = Callable[[int, int], Matrix]
"""Returns an m × n matrix of real or complex normal numbers."""
MatrixGenerator = Callable[[ChoiceSource, NormalSampler, int, int], Matrix]

_MAX_DENSE_ORDER = 17
"""Larger matrices are permuted block-diagonal, which is far cheaper for the oracle."""
_SINGULAR_VALUE_NORMS = ("nuc", 2, -2)


def _draw_gaussian(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    return normal(m, n)


def _draw_permuted_dominant(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    """Return a well-conditioned matrix whose large elements are off the diagonal, for pivoting."""
    dominant = normal(m, n) + (2 + 2 * min(m, n) ** 0.5) * np.eye(m, n)
    return source.numpy_random.permutation(dominant)


def _draw_integer_matrix(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    return np.round(2 * normal(m, n))


def _draw_triangular(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    return source.random.choice((np.triu, np.tril))(normal(m, n)) + np.eye(m, n)


def _draw_scaled_permutation(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    return source.numpy_random.permutation(np.eye(m, n)) * source.random.choice((1, -1, 2))


def _draw_tiny_diagonal(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    return normal(m, n) * np.where(np.eye(m, n), 1e-9, 1)


def _draw_rank_deficient(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    """Return a matrix whose exact rank is less than full, down to 0."""
    rank = source.random.randrange(min(m, n))
    left = _draw_integer_matrix(source, normal, m, rank)
    return left @ _draw_integer_matrix(source, normal, rank, n)


def _draw_ill_conditioned(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    """Return a matrix whose singular values, but not its elements, span several powers of ten."""
    rank, decades = min(m, n), source.random.choice((2, 3, 4, 6))
    left, right = (np.linalg.qr(normal(row_count, rank))[0] for row_count in (m, n))
    return left * np.logspace(0, -decades, rank) @ right.T


def _draw_repeated_eigenvalue(
    source: ChoiceSource, normal: NormalSampler, m: int, n: int
) -> Matrix:
    """Return a matrix with a repeated eigenvalue, which may be defective."""
    return 2 * np.eye(m, n) + source.random.choice((0, np.eye(m, n, 1), np.ones((m, n))))


def _draw_zero_row_or_column(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    matrix = normal(m, n)
    source.random.choice((matrix, matrix.T))[source.random.randrange(min(m, n))] = 0
    return matrix


def _draw_permuted_blocks(source: ChoiceSource, normal: NormalSampler, m: int, n: int) -> Matrix:
    """Return a matrix of 3 × 3 diagonal blocks, with its rows and columns permuted."""
    matrix = np.zeros_like(normal(m, n))
    for start in range(0, min(m, n), 3):
        block = matrix[start : start + 3, start : start + 3]
        block[...] = _draw_permuted_dominant(source, normal, *block.shape) / 4
    return matrix[source.numpy_random.permutation(m)][:, source.numpy_random.permutation(n)]


_ORDINARY_GENERATORS = (
    *[_draw_gaussian] * 3,
    *[_draw_permuted_dominant] * 4,
    _draw_integer_matrix,
    _draw_triangular,
    _draw_scaled_permutation,
)
_SPECIAL_GENERATORS = (
    *_ORDINARY_GENERATORS[2:],
    _draw_tiny_diagonal,
    *[_draw_rank_deficient, _draw_ill_conditioned] * 3,
    *[_draw_repeated_eigenvalue] * 2,
    _draw_zero_row_or_column,
)
_DEGENERATE_GENERATORS: dict[Point, Sequence[MatrixGenerator]] = {
    Point.ONE_ZERO: (_draw_rank_deficient, _draw_zero_row_or_column, _draw_triangular),
    Point.REPEATED: (_draw_scaled_permutation,),
    Point.MANY_ZEROS: (_draw_repeated_eigenvalue, _draw_triangular, _draw_rank_deficient),
}
"""For the scenarios `jvp` and `second-order`. A scaled permutation has equal singular values."""
_SINGULAR_GENERATORS = (_draw_rank_deficient, _draw_zero_row_or_column)
_GRAM_GENERATORS = (_draw_permuted_blocks, _draw_rank_deficient, _draw_ill_conditioned)
"""Their structure survives in the Gram matrix, but not in a mirrored triangle."""


def _draw_matrix(
    context: DrawContext,
    dtype: DType,
    m: int,
    n: int,
    structure: str,
    selected_generator: MatrixGenerator | None = None,
) -> Matrix:
    """Return an m × n matrix. `structure` is "", "dense", "hermitian" or "definite"."""
    source, is_gradient = context.source.element_source, context.scenario is Scenario.GRADIENT
    random = source.random

    def draw_normal(row_count: int, column_count: int) -> Matrix:
        parts = source.numpy_random.standard_normal((2, row_count, column_count))
        return parts[0] + 1j * parts[1] if dtype.kind is Kind.COMPLEX else parts[0]

    is_special = context.scenario is Scenario.SPECIAL or (is_gradient and random.random() < 0.1)
    generator: MatrixGenerator
    generator = random.choice(_SPECIAL_GENERATORS if is_special else _ORDINARY_GENERATORS)
    generator = selected_generator or generator
    if is_gradient and random.random() < 0.15:
        # A derivative that is computed through the inverse fails for exactly these.
        generator = random.choice(_SINGULAR_GENERATORS)
    if context.derivative and context.derivative.point in _DEGENERATE_GENERATORS:
        generator = random.choice(_DEGENERATE_GENERATORS[context.derivative.point])
    if min(m, n) > _MAX_DENSE_ORDER and structure != "dense":
        generator = _draw_permuted_blocks
    elif min(m, n) > 8:
        generator = random.choice((_draw_permuted_dominant, _draw_gaussian))
    matrix = generator(source, draw_normal, m, n)
    if structure == "definite" or (structure == "hermitian" and generator in _GRAM_GENERATORS):
        shift = 0.5 if structure == "definite" and generator is not _draw_ill_conditioned else 0
        matrix = matrix @ matrix.conj().T + shift * np.eye(m)
    if structure in ("hermitian", "definite"):
        lower = np.tril(matrix, -1)
        matrix = lower + lower.conj().T + np.diag(matrix.diagonal().real)
    if is_special:
        matrix = matrix * dtype.max_value ** random.choice((0, 0, 0, 0, 0.3, -0.2, 0.1, -0.1))
        if random.random() < 0.03:
            matrix[-1, -1] = random.choice((nan, inf))
    return matrix


def _draw_matrix_batch(
    context: DrawContext, shape: Shape, structure: str = "", dtype: DType | None = None
) -> Array:
    """Return a batch of matrices, of which at most three are distinct."""
    dtype, count = dtype or context.dtype, prod(shape[:-2])
    if not prod(shape):
        return context.draw_array(shape, dtype)
    source, is_special = context.source.element_source, context.scenario is Scenario.SPECIAL
    generators = name_generators(_SPECIAL_GENERATORS if is_special else _ORDINARY_GENERATORS)
    if context.scenario is Scenario.GRADIENT:
        generators |= name_generators(_SINGULAR_GENERATORS)
    value_class = source.select_value_class(Factor.VALUES, [*generators])
    if source.skips_elements:
        return Array(dtype, shape, np.zeros(prod(shape), dtype.numpy))
    distinct_count = min(count, 3)
    selected_generators = [generators.get(value_class or ""), None, None][:distinct_count]
    matrices = np.stack(
        [
            _draw_matrix(context, dtype, shape[-2], shape[-1], structure, generator)
            for generator in selected_generators
        ]
    )
    indices = (source.numpy_random.random(count) * distinct_count).astype(np.intp)
    indices[-distinct_count:] = range(distinct_count)
    with np.errstate(all="ignore"):
        return Array(dtype, shape, matrices.astype(dtype.numpy)[indices].reshape(-1))


def _draw_batch_shape(context: DrawContext, is_square: bool, max_order: int) -> Shape:
    """Return the shape of a batch of matrices with at most `max_order` rows and columns."""
    source, scenario = context.source, context.shape_scenario
    if context.draw_use_large_batch():
        return LARGE_BATCH_SIZE, 2, 2
    is_gradient, is_cheap = context.scenario is Scenario.GRADIENT, max_order > _MAX_DENSE_ORDER
    extents: Shape
    if is_gradient:
        batch = source.choose(((), (), (), (2,), (2,), (1, 2)))
        extents = (2, 2, 2, 3, 3, 3, 4 if is_cheap else 3)
    else:
        batch = source.choose(((), (), (), (2,), (3,), (2, 2)))
        extents = (2, 2, 3, 3, 3, 4, 4, 5, 6 if is_cheap else 2)
    shape = [*batch, source.choose(extents), source.choose(extents)]
    if scenario is Scenario.LARGE and not is_gradient:
        if source.draw_one_in(2):
            batch_size = source.choose((17, 65, 257, 1025, 5000))
            return batch_size, shape[-1], shape[-1 if is_square else -2]
        orders = [order for order in (7, 8, 9, 16, 17, 32, 33, 50, 65, 130) if order <= max_order]
        m = source.choose(orders)
        n = m if is_square else source.choose((m, m, 2, 3, source.choose(orders)))
        return *(batch[:1] if m < 20 else ()), *source.choose(((m, n), (n, m)))
    if scenario is Scenario.SPECIAL and not is_square and source.draw_one_in(2):
        # From about twice as tall as wide, libraries first reduce a matrix to a square one.
        n = source.choose((2, 3))
        return source.choose([(2 * n + 1, n), (4 * n, n), (n, 3 * n)])
    if scenario in (Scenario.EMPTY, Scenario.SIZE1):
        for axis in {source.draw_index(len(shape)), source.draw_index(len(shape))}:
            shape[axis] = 1 if scenario is Scenario.SIZE1 else 0
    if is_square:
        shape[-2:] = [min(shape[-2:]) if min(shape[-2:]) < 2 else shape[-1]] * 2
    return tuple(shape)


def _replace_matrix_with_vector(context: DrawContext, args: Args) -> Args:
    return {**args, "x": context.draw_array((2,))}


def _make_unfactorizable_mutator(diagonal_value: int) -> InvalidCallMutator:
    """Return a mutator that zeroes a row and column of the last matrix, but for the diagonal."""

    def mutate(context: DrawContext, args: Args) -> Args:
        name = context.signature.op.operands[0]
        matrices = args[name].numpy().copy()
        if matrices.size:
            last = matrices[(-1,) * (matrices.ndim - 2)]
            index = context.source.draw_index(len(last))
            last[index] = last[:, index] = 0
            last[index, index] = diagonal_value
        return {**args, name: Array.from_numpy(matrices)}

    return require_convention("checks_factorization", mutate)


def _overwrite_upper_triangle(x: Array) -> Array:
    """Return `x` with a constant above each diagonal, so that it is not Hermitian."""
    is_lower = np.tri(x.shape[-1], dtype=bool)
    return Array.from_numpy(np.where(is_lower, x.numpy(), x.flat.dtype.type(3)))


def _draw_rtol(context: DrawContext, batch_shape: Shape) -> Any:
    """Return None, a float, or an array of tolerances that broadcasts to `batch_shape`."""
    source, tolerances = context.source, (1e-3, 1e-2, 0.3, 0.6)
    if source.draw_one_in(2):
        return source.choose((None, *tolerances))
    shape, dtype = draw_broadcastable_shape(source, batch_shape), context.dtype.real
    flat = source.numpy_random.choice(tolerances, prod(shape))
    return Array(dtype, shape, flat.astype(dtype.numpy))


def _register_matrix_ops(
    *op_names: str,
    is_square: bool = True,
    structure: str = "",
    max_order: int = 65,
    mutators: Sequence[InvalidCallMutator] = (),
) -> None:
    """Register the strategy of ops of `linalg` that take one batch of matrices."""
    shape_mutators = (
        [make_extent_mutator("x", axes=(-1, -2)), _replace_matrix_with_vector] if is_square else []
    )

    @register_strategy(
        *(f"linalg.{name}" for name in op_names),
        core_rank=2,
        mutators=mutators,
        optional_error_mutators=shape_mutators,
    )
    def draw_call(context: DrawContext) -> Args:
        source, signature = context.source, context.signature
        shape = _draw_batch_shape(context, is_square, max_order)
        args = {"x": _draw_matrix_batch(context, shape, structure), **context.draw_options()}
        reads_lower = signature.defaults.get("reads_lower_triangle")
        if reads_lower and context.scenario is not Scenario.GRADIENT and source.draw_one_in(4):
            args["x"] = _overwrite_upper_triangle(args["x"])
        if "n" in signature.parameters:
            args.setdefault("n", 2)
        if "rtol" in signature.op.operands and source.draw_one_in(2):
            args["rtol"] = _draw_rtol(context, shape[:-2])
        return args


_register_matrix_ops("inv", mutators=[_make_unfactorizable_mutator(0)])
_register_matrix_ops("det", "slogdet")
_register_matrix_ops("matrix_power", max_order=33)
_register_matrix_ops("cholesky", structure="definite", mutators=[_make_unfactorizable_mutator(-1)])
_register_matrix_ops("eigh", "eigvalsh", structure="hermitian")
_register_matrix_ops("eig", "eigvals", max_order=_MAX_DENSE_ORDER)
_register_matrix_ops("svd", "svdvals", "matrix_rank", is_square=False)
_register_matrix_ops("pinv", is_square=False, max_order=33)
_register_matrix_ops("qr", is_square=False, structure="dense", max_order=130)


def _limit_norm_shape(shape: Shape, axes: Shape, args: Args) -> Shape:
    """Return a small shape if the norm needs singular values, which are slow in the oracle."""
    if len(axes) == 2 and args.get("ord") in _SINGULAR_VALUE_NORMS:
        return tuple(min(extent, 5 if axis in axes else 2) for axis, extent in enumerate(shape))
    return shape


SHAPE_LIMITERS["norm"] = _limit_norm_shape


@register_strategy("linalg.matrix_norm")
def _draw_matrix_norm(context: DrawContext) -> Args:
    args = context.draw_options()
    if args.get("ord") in _SINGULAR_VALUE_NORMS:
        shape = _draw_batch_shape(context, is_square=False, max_order=33)
        return {"x": _draw_matrix_batch(context, shape), **args}
    shape = context.draw_shape_with_min_rank(2, max_extent=4097)
    return {"x": context.draw_array(shape, along=(len(shape) - 2, len(shape) - 1)), **args}


@register_strategy(
    "linalg.solve",
    core_rank=2,
    mutators=[_make_unfactorizable_mutator(0)],
    optional_error_mutators=[make_extent_mutator("x1", "x2", axes=(-2,))],
)
def _draw_solve(context: DrawContext) -> Args:
    source, is_large = context.source, context.scenario is Scenario.LARGE
    shape = _draw_batch_shape(context, is_square=True, max_order=65)
    if is_large and source.draw_one_in(4):
        shape = (3, 3)
    batch_shapes = [shape[:-2], draw_broadcastable_shape(source, shape[:-2])]
    source.random.shuffle(batch_shapes)
    n, x2_dtype = shape[-1], context.draw_second_dtype()
    is_empty = context.shape_scenario is Scenario.EMPTY
    column_count = source.choose((1, 2, 3, 0) if is_empty else (1, 2, 3))
    if is_large and shape == (3, 3):  # A small system with many right-hand sides.
        column_count = source.choose((9, 17, 33, 65))
    if n < 6 and not is_large and source.draw_one_in(8):
        # Whether x2 is one matrix or a stack of vectors depends on the dialect.
        n = min(n, 2) if context.scenario is Scenario.GRADIENT else n
        x1 = _draw_matrix_batch(context, (n, n, n))
        return {"x1": x1, "x2": _draw_matrix_batch(context, (n, n), dtype=x2_dtype)}
    if source.draw_one_in(3):
        return {"x1": _draw_matrix_batch(context, shape), "x2": context.draw_array((n,), x2_dtype)}
    x2 = _draw_matrix_batch(context, (*batch_shapes[1], n, column_count), dtype=x2_dtype)
    return {"x1": _draw_matrix_batch(context, (*batch_shapes[0], n, n)), "x2": x2}
