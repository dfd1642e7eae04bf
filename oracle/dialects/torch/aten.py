"""Core ATen: the ops that torch 2.13 tags `torch.Tag.core`, mapped to the ops that check them."""

_SAME_NAME = """
abs acos acosh adaptive_avg_pool1d add addmm alias amax amin any arange argmax argmin as_strided
asin asinh atan atan2 atanh avg_pool1d avg_pool2d avg_pool3d bitwise_and bitwise_or bitwise_xor bmm
ceil clone col2im copy cos cosh diagonal div elu embedding empty empty_strided erf exp expm1 fill
flip floor fmod full full_like gather gelu hardtanh index index_put isinf isnan leaky_relu log log10
log1p log2 logical_and logical_not logical_or logical_xor masked_scatter max maximum mean min
minimum mm native_dropout native_group_norm native_layer_norm nonzero pow prod rand randn randperm
reciprocal relu remainder round rsqrt scalar_tensor scatter scatter_add scatter_reduce select
select_scatter sigmoid sign sin sinh slice slice_scatter sort split_with_sizes sqrt squeeze sum tan
tanh topk trunc var where
"""

CORE = {
    **{name: name for name in _SAME_NAME.split()},
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d_backward": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_cdist_forward": "cdist",
    "_embedding_bag": "embedding_bag",
    "_fft_c2r": "fft.irfftn",
    "_fft_r2c": "fft.rfftn",
    "_local_scalar_dense": "array.__float__",
    "_log_softmax": "log_softmax",
    "_native_batch_norm_legit": "native_batch_norm",
    "_native_batch_norm_legit_no_training": "native_batch_norm",
    "_pdist_forward": "pdist",
    "_softmax": "softmax",
    "_to_copy": "astype",
    "avg_pool2d_backward": "avg_pool2d",
    "bitwise_not": "bitwise_invert",
    "cat": "concat",
    "clamp": "clip",
    "constant_pad_nd": "pad",
    "convolution": "conv2d",
    "convolution_backward": "conv2d",
    "cumsum": "cumulative_sum",
    "embedding_dense_backward": "embedding",
    "eq": "equal",
    "expand": "broadcast_to",
    "ge": "greater_equal",
    "grid_sampler_2d": "grid_sample",
    "gt": "greater",
    "index_select": "take",
    "le": "less_equal",
    "lt": "less",
    "max_pool2d_with_indices": "max_pool2d",
    "max_pool2d_with_indices_backward": "max_pool2d",
    "max_pool3d_with_indices": "max_pool3d",
    "mul": "multiply",
    "native_group_norm_backward": "group_norm",
    "native_layer_norm_backward": "layer_norm",
    "ne": "not_equal",
    "neg": "negative",
    "permute": "permute_dims",
    **{f"reflection_pad{rank}d": "pad" for rank in (1, 2, 3)},
    "repeat": "tile",
    **{f"replication_pad{rank}d": "pad" for rank in (2, 3)},
    "resize_": "resize",
    "sub": "subtract",
    "unsqueeze": "expand_dims",
    "upsample_bilinear2d": "interpolate",
    "upsample_nearest2d": "interpolate",
    "view": "reshape",
}

EXCLUDED = ("sym_is_contiguous", "sym_numel", "sym_size", "sym_storage_offset", "sym_stride")
"""Core ops that read tensor metadata during graph tracing, and have no device kernel."""
