"""Model-written, model-labelled fused kernels, correct and faulty, with their references."""
