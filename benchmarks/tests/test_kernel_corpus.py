"""The corpus's labels are true. CORPUS_DEVICE=cuda runs the kernels on a GPU."""

import math
import os
from collections import Counter

import pytest
import torch

from benchmarks.kernels.corpus import CATEGORIES, DTYPES, instantiate_kernel, load_variants
from benchmarks.kernels.measurement import SideEffectError, evaluate_kernel, measure_errors
from benchmarks.kernels.probes import LAYOUTS, Probe

DEVICE = os.environ.get("CORPUS_DEVICE", "cpu")
VARIANTS = load_variants()
FAULTY = [name for name, variant in VARIANTS.items() if variant.fault]
FAMILIES = {name.split(".")[0]: variant.family for name, variant in VARIANTS.items()}
BATCHES = {name.split(".")[0]: variant.batch for name, variant in VARIANTS.items()}
TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


@pytest.fixture(autouse=True)
def _use_one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("name", FAULTY)
def test_witness_separates_faulty_kernel_from_correct_kernel(name):
    variant = VARIANTS[name]
    family, fault, dtype = variant.family, variant.fault, DTYPES[variant.fault.dtype]
    arguments = family, fault.witness, dtype, DEVICE
    correct_errors = measure_errors(next(iter(family.correct.values())), *arguments)
    try:
        faulty_errors = measure_errors(variant.kernel, *arguments)
    except SideEffectError:
        assert fault.category == "side_effects"
        return
    except (RuntimeError, ZeroDivisionError, IndexError):
        assert fault.category == "degenerate"
        return
    assert any(
        correct < TOLERANCES[fault.dtype] and faulty > 8 * max(correct, torch.finfo(dtype).eps / 2)
        for correct, faulty in zip(correct_errors, faulty_errors, strict=True)
    ), (correct_errors, faulty_errors)


def list_awkward_probes(family):
    names = family.get_size_names()
    odd_sizes = dict(zip(names, (3, 5, 7, 6, 10, 14), strict=False))
    for name in names:
        for size in (0, 1, 134) if name in names[-2:] else (0, 1):
            yield Probe(odd_sizes | {name: size})
    for layout in LAYOUTS:
        yield Probe(odd_sizes, layout=layout, cotangent_layout=layout)
    for scale, offset in ((1e-3, 0), (30, 0), (1e3, 0), (1, 100), (1, -100)):
        yield Probe(odd_sizes | {names[-1]: 134}, scale=scale, offset=offset)
    yield from (Probe(), *family.probes)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype_name", DTYPES)
@pytest.mark.parametrize("family_name", FAMILIES)
def test_correct_kernels_agree_with_float64_reference(family_name, dtype_name):
    family, dtype, failures = FAMILIES[family_name], DTYPES[dtype_name], []
    reference = instantiate_kernel(family.reference, dtype, DEVICE)
    for probe in list_awkward_probes(family):
        try:
            outputs = evaluate_kernel(reference, family.build_inputs(dtype, DEVICE, probe))
        except (RuntimeError, ZeroDivisionError, IndexError):
            assert {0, 1} & set(probe.sizes.values())  # The reference excludes this size.
            continue
        # A gradient can cancel to zero, so its error is relative to the size of its terms.
        term_size = min(probe.scale, 1.0) * max(probe.scale, 1.0) ** family.gradient_degree
        arguments = family, probe, dtype, DEVICE, term_size
        eager_errors = measure_errors(reference, *arguments)
        limits = [
            TOLERANCES[dtype_name] * (1 + abs(probe.offset) / 10 * (dtype_name == "float32"))
            + 8 * error
            for error in eager_errors
        ]
        for name, kernel in family.correct.items():
            errors = measure_errors(kernel, *arguments)
            if any(error > limit for error, limit in zip(errors, limits, strict=True)):
                failures.append(f"{name}: {probe}: errors {errors}, limits {limits}")
            inputs = family.build_inputs(dtype, DEVICE, probe)
            actual = evaluate_kernel(instantiate_kernel(kernel, dtype, DEVICE), inputs)
            assert [y.dtype for y in actual] == [y.dtype for y in outputs], name
    assert not failures, "\n".join(failures)


def test_fault_categories_are_balanced_in_each_batch():
    for batch in {variant.batch for variant in VARIANTS.values()}:
        counts = Counter(VARIANTS[n].fault.category for n in FAULTY if VARIANTS[n].batch == batch)
        assert set(counts) == set(CATEGORIES)
        assert max(counts.values()) == math.ceil(counts.total() / len(CATEGORIES)), counts
