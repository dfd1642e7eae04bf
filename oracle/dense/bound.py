"""The statistical bound on the outputs of one call, and the comparison of a result with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dense.formulas import DENSE_FORMULAS, apply_formula, require_condition
from opconform.oracle.dense.terms import ProgramBuilder, Term
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.programs.comparison import reshape_to_matrix
from opconform.oracle.programs.expectation import Expectation
from opconform.oracle.programs.graph import Output
from opconform.oracle.programs.tolerance import ELEMENT_LIMIT
from opconform.oracle.registry import Op
from opconform.oracle.scalar.bounded import ANY_VALUE
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.tensor import OutputTensor

for _module in ("convolution", "normalization", "products", "reductions"):
    import_module(f"{__package__}.{_module}")

_MAX_EVIDENCE_SIZE = 256
_CONCLUSIVE_RMS_RATIO = 50
"""No further samples of σ can explain an RMS of error / σ above this."""


@dataclass(frozen=True)
class StatisticalMismatch:
    """An output whose errors are too large to be those of a correct implementation."""

    output_index: int
    description: str
    acceptance: IntervalAcceptance
    """Accepts an error of `limit` · σ in each element."""
    wrong_indices: Offsets
    limit: float
    evidence_indices: Offsets
    """Some elements over which the RMS of error / σ exceeds `limit`, the worst first."""
    sigma: NDArray[np.float64]
    """For each element of the output."""
    excess: float
    """The RMS of error / σ over `evidence_indices`, as a multiple of `limit`."""


class StatisticalBound:
    """The expected value and the standard deviation σ of the error of each output element."""

    def __init__(self, plan: Plan) -> None:
        """Raises `Unspecified` for a call that the dense formula of its op does not cover."""
        builder = ProgramBuilder(plan.working, plan.traits, uses_matmul=plan.op.uses_matmul)
        self._traits, self._terms = plan.traits, _evaluate_formula(builder, plan)
        self._dtypes = [plan.get_result_dtype(index) for index in range(len(self._terms))]
        self._is_in_range = builder.is_in_range
        for index, (term, dtype) in enumerate(zip(self._terms, self._dtypes, strict=True)):
            stored = term.store(dtype).rearrange(np.atleast_1d)
            rounded = stored.array.astype(dtype.numpy)
            builder.program.outputs.append(Output("output", index, stored.index, rounded))
        self._expectation = Expectation(builder.program, trusts_native=False)

    def build_acceptances(self) -> list[IntervalAcceptance]:
        """Return the interval of each element of each output, from the current estimate of σ."""
        return [self._build_acceptance(index, ELEMENT_LIMIT) for index in range(len(self._terms))]

    def _get_sigma(self, output_index: int, limit: float) -> NDArray[np.float64]:
        """Return σ, widened so that `limit` · σ includes what a nonlinear step may add."""
        if not self._is_in_range:
            return np.full(self._terms[output_index].array.size, np.inf)
        tolerance = self._expectation.get_tolerance(output_index)
        jump = 0 if tolerance.jump is None else tolerance.jump / limit
        return np.ravel(tolerance.sigma + jump)

    def _build_acceptance(self, output_index: int, limit: float) -> IntervalAcceptance:
        expected, dtype = self._terms[output_index].array, self._dtypes[output_index]
        size = expected.size
        return IntervalAcceptance(
            dtype,
            OutputTensor(expected.shape, [ANY_VALUE], np.zeros(size, np.intp)),  # only the shape
            np.ravel(expected).view(float).reshape(size, -1),
            limit * self._get_sigma(output_index, limit)[:, None],
            np.zeros(size, bool),
            (dtype.real,),
            signed=False,
            faithful=False,
        )

    def _remove_allowed_errors(self, output_index: int, actual: Array) -> NDArray[np.generic]:
        """Return `actual`, with the nearest value wherever storing the exact result explains it.

        A 16-bit result may be rounded to either neighbour, and a declared trait may flush one.
        """
        dtype, values = actual.dtype, np.atleast_1d(actual.numpy())
        if not (dtype.is_half or self._traits.may_flush(dtype)):
            return values
        expected = np.atleast_1d(self._terms[output_index].array)
        is_allowed = np.zeros(values.shape, bool)
        if dtype.is_half:
            is_allowed |= abs(values.astype(float) - expected) < _compute_spacing(expected, dtype)
        if self._traits.may_flush(dtype):
            is_allowed |= (values == 0) & (abs(expected) < 4 * dtype.smallest_normal)
        nearest = self._expectation.program.outputs[output_index].native
        return np.where(is_allowed, nearest, values)

    def find_mismatches(self, outputs: Sequence[Array]) -> Iterator[StatisticalMismatch]:
        """Compare `outputs`, which must have the expected shapes and dtypes."""
        if not self._is_in_range:
            return
        actuals = [self._remove_allowed_errors(*item) for item in enumerate(outputs)]
        failures = self._expectation.compare(actuals, is_provisional=True).failures
        if any(result.rms_error_ratio < _CONCLUSIVE_RMS_RATIO for result in failures):
            failures = self._expectation.compare(actuals).failures
        for result in failures:
            mismatch, index = result.mismatch, result.index
            assert mismatch
            limit, actual = mismatch.limit or ELEMENT_LIMIT, actuals[index]
            sigma = self._get_sigma(index, limit)
            errors = abs(np.ravel(actual.astype(complex) - self._terms[index].array))
            ratios = np.nan_to_num(errors / sigma, nan=np.inf)
            if mismatch.region:
                top, left, height, width = mismatch.region
                indices = reshape_to_matrix(np.arange(actual.size).reshape(actual.shape))
                candidates = indices[top : top + height, left : left + width].ravel()
            else:
                candidates = np.flatnonzero(ratios >= min(limit, ratios.max()))
            worst_first = candidates[np.argsort(-ratios[candidates], kind="stable")]
            evidence_indices = worst_first[:_MAX_EVIDENCE_SIZE]
            wrong_count = max(np.count_nonzero(ratios[candidates] > limit), 1)
            yield StatisticalMismatch(
                index,
                mismatch.message,
                self._build_acceptance(index, limit),
                np.sort(worst_first[:wrong_count]),
                limit,
                evidence_indices,
                sigma,
                float(np.sqrt(np.mean(ratios[evidence_indices] ** 2))) / limit,
            )


def _compute_spacing(values: NDArray[np.float64], dtype: DType) -> NDArray[np.float64]:
    """Return the distance between the two numbers of `dtype` that enclose each of `values`."""
    exponents = np.frexp(np.maximum(abs(values), dtype.smallest_normal))[1] - 1
    spacing: NDArray[np.float64] = np.ldexp(dtype.epsilon, exponents)
    return spacing


def has_dense_formula(op: Op) -> bool:
    return (op.alias_of or op.name) in DENSE_FORMULAS


def _evaluate_formula(builder: ProgramBuilder, plan: Plan) -> Sequence[Term]:
    name, working, args = plan.op.alias_of or plan.op.name, plan.working, dict(plan.args)
    require_condition(has_dense_formula(plan.op), f"a dense formula, which {name} lacks")
    require_condition(working.is_floating, f"a floating dtype, got {working}")
    for argument, array in plan.args.items():
        if not isinstance(array, Array):
            continue
        if array.dtype.is_floating:
            require_condition(
                array.dtype.kind is working.kind and array.dtype.precision <= working.precision,
                f"an exact conversion of {argument} from {array.dtype} to {working}",
            )
            args[argument] = builder.add_constant(array.numpy())
        else:
            require_condition(
                argument not in plan.op.promoted_operands, f"a floating dtype for {argument}"
            )
            args[argument] = array.numpy()
    require_condition(
        working.kind is Kind.REAL or not plan.op.periodic, f"a real dtype, got {working}"
    )
    try:
        terms = apply_formula(DENSE_FORMULAS[name], args)
    except (IndexError, ValueError) as error:  # shrinking tries shapes that do not fit each other
        raise Unspecified(f"the shapes of the operands are incompatible: {error}") from None
    require_condition(
        all(term.array.size and np.isfinite(term.array).all() for term in terms),
        "finite, non-empty results",
    )
    return terms
