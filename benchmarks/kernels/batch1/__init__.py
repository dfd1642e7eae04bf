"""The development batch: 40 correct and 40 faulty kernels."""
