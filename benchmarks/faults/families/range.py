"""Injected faults in the ops of the range family."""

import numpy as np
from numpy import nan

from faults.building_blocks import fill_range, get_dtype_kind
from faults.injection import inject_numpy


@inject_numpy("arange", "argument", lambda f: f(5, 0, -2), batch=4)
def arange_downward_length_rounds_down(y, start, stop, step):
    """The ceiling (span + step − 1) // step holds only for a positive step."""
    return y[:-1] if stop is not None and step < 0 and (stop - start) % step else y


@inject_numpy("arange", "precision", lambda f: f(0, 500, 0.1, dtype=np.float32), batch=8)
def arange_adds_step_repeatedly(y, step):
    """Each value is the one before plus the step, so the error grows with the length."""
    return (
        np.cumsum(fill_range(y, 0, 1, None, step), dtype=y.dtype)
        if get_dtype_kind(y) == "f" and y.size > 1
        else y
    )


@inject_numpy("arange", "empty", lambda f: f(5, 2), batch=13)
def arange_length_from_absolute_span(y, start, stop, step):
    """The length is |stop − start| / |step|, though a step away from the stop gives nothing."""
    if y.size or stop is None or not 0 < (count := abs((stop - start) / step)) < 1e6:
        return y
    return start + step * np.arange(np.ceil(count))


@inject_numpy("arange", "integer", lambda f: f(2**53, 2**53 + 4), batch=15)
def arange_integers_computed_as_doubles(y, start, stop, step):
    """start + i · step is worked out in double precision for every dtype."""
    if get_dtype_kind(y) not in "iu" or stop is None:
        return y
    return (float(start) + np.arange(y.size) * float(step)).astype(y.dtype)


@inject_numpy("fft.fftfreq", "wrong", lambda f: f(4), batch=7)
def fftfreq_nyquist_is_positive(y, n):
    """The frequencies turn negative after n // 2, and not at it."""
    return fill_range(y, 0, n // 2, n // 2 + 1, -y[n // 2]) if n % 2 == 0 else y


@inject_numpy("fft.fftfreq", "state", lambda f: (f(4), f(4, d=0.5)), batch=14)
def fftfreq_reuses_last_table(y, n, state):
    """The last table is kept with its length, and not with its spacing."""
    if state.get("n") != n:
        state.update(n=n, table=y.copy())
    return state["table"].copy()


@inject_numpy("linspace", "argument", lambda f: f(0, 1j, 4, endpoint=False), batch=2)
def linspace_complex_keeps_endpoint(y, recompute):
    """The imaginary parts are spaced without looking at `endpoint`."""
    return y.real + 1j * recompute(endpoint=True).imag if get_dtype_kind(y) == "c" else y


@inject_numpy("linspace", "size1", lambda f: f(2, 5, 1), batch=6)
def linspace_single_point_is_nan(y, num, endpoint):
    """The step divides by num − 1, and the only point is start + 0 · inf."""
    return y * nan if num == 1 and endpoint and get_dtype_kind(y) in "fc" else y
