"""The suite detects one injected forward and backward fault in each kernel family."""

import subprocess
import sys
from pathlib import Path

import pytest

FORWARD_AND_BACKWARD = """
elu_by_exp_minus_one softplus_backward_keeps_beta
mm_drops_last_partial_panel cdist_backward_divides_by_zero_distance
conv3d_drops_channels_past_last_block conv1d_grouped_bias_gradient_of_one_sample
avg_pool1d_counts_right_padding avg_pool3d_backward_ignores_divisor
rms_norm_vector_rsqrt_unrefined layer_norm_weight_gradient_drops_rows
softmax_denominator_in_half log_softmax_backward_sums_one_block
attention_causal_from_bottom_right attention_backward_default_scale_for_query
embedding_bag_mean_counts_padding embedding_backward_padding_row_zero
constant_pad_crops_wrong_end reflection_pad_backward_misses_corners
bilinear_aligned_single_output grid_sample_backward_aligned_scale
cross_entropy_mean_counts_ignored nll_loss_backward_divides_by_count
scatter_add_lanes_collide topk_keeps_32_from_each_block foreach_addcmul_uploads_scalars_once
"""


def find_missed_faults(names, profile):
    script = Path(__file__).parents[2] / "benchmarks" / "detection.py"
    command = [sys.executable, script, "--faults", ",".join(names), "--profile", profile]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return set(names) - {line.split()[3] for line in lines if "caught: " in line}


@pytest.mark.exhaustive
def test_injected_fault_in_each_kernel_family_is_detected():
    missed = find_missed_faults(FORWARD_AND_BACKWARD.split(), "quick")
    assert not missed or not find_missed_faults(missed, "standard")
