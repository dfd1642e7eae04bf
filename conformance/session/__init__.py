"""One run of the suite: its options, its backend, its workers and its output files."""
