"""Generation of programs: sequences of ops with views, writes and backward passes."""
