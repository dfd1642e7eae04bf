"""The names that kernels commonly give to the parameters of ops."""

from opconform.oracle.dialects import DIALECTS
from opconform.oracle.registry import Op

_GENERIC_OPERANDS = ("x", "x1", "x2")
"""These names say nothing about an operand's role, so they are matched only by position."""

_SYNONYMS = {
    "axis": "dim dims axes dimension reduce_dim reduce_axis reduction_axis reduction_axes",
    "axes": "dims dim axis perm permutation",
    "keepdims": "keepdim",
    "dtype": "out_dtype output_dtype result_dtype",
    "out_dtype": "dtype output_dtype result_dtype",
    "scale_a": "a_scale a_scales scale_x x_scale input_scale",
    "scale_b": "b_scale b_scales scale_w w_scale weight_scale",
    "use_fast_accum": "fast_accum",
    "correction": "ddof",
    "eps": "epsilon variance_epsilon var_eps norm_eps rms_norm_eps layer_norm_eps",
    "weight": "gamma weights gain scale kernel filter filters table embeddings",
    "bias": "beta offset shift attn_bias attention_bias attn_mask attention_mask",
    "mask": "attn_mask attention_mask",
    "min": "lo low lower minimum a_min x_min min_val min_value lower_bound",
    "max": "hi high upper maximum a_max x_max max_val max_value upper_bound",
    "min_val": "min lo low lower minimum min_value lower_bound",
    "max_val": "max hi high upper maximum max_value upper_bound",
    "negative_slope": "slope alpha leak neg_slope",
    "approximate": "approximation",
    "is_causal": "causal",
    "scale": "sm_scale softmax_scale scaling",
    "enable_gqa": "gqa",
    "descending": "reverse desc",
    "ord": "p order",
    "interpolation": "method",
    "indices": "index idx ids input_ids labels label target targets",
    "values": "value src source updates",
    "fill_value": "value constant_values",
    "k": "diagonal offset",
    "offset": "k",
    "shift": "shifts",
    "shape": "size new_shape",
    "repetitions": "reps",
    "weights": "weight",
    "num_groups": "groups n_groups",
    "groups": "num_groups n_groups feature_group_count",
    "kernel_size": "ksize window_size window_shape pool_size",
    "stride": "strides",
    "padding": "pad pads",
    "dilation": "dilations dilation_rate",
    "training": "train is_training",
    "train": "training is_training",
    "running_mean": "moving_mean",
    "running_var": "running_variance moving_var moving_variance",
    "label_smoothing": "smoothing",
    "ignore_index": "ignore_idx",
    "padding_idx": "padding_index",
}


def _normalize_name(name: str) -> str:
    """`keep_dims`, `keepDims` and `KEEPDIMS` are the same name."""
    return name.replace("_", "").lower()


def rank_name_match(op: Op, op_parameter: str, kernel_parameter: str) -> int | None:
    """Return 0 for the op's own name, 1 for a library's, 2 for a synonym, and None for no match."""
    if op_parameter in _GENERIC_OPERANDS:
        return None
    tiers = (
        [op_parameter],
        [DIALECTS[dialect][op.name].get_library_keyword(op_parameter) for dialect in op.dialects],
        _SYNONYMS.get(op_parameter, "").split(),
    )
    # A single capital letter, such as N or K, names an extent.
    name = _normalize_name(kernel_parameter) if len(kernel_parameter) > 1 else kernel_parameter
    return next(
        (rank for rank, tier in enumerate(tiers) if name in map(_normalize_name, tier)), None
    )
