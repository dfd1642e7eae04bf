"""Generation of cases: the source of choices, the registry of op strategies, and sampling."""
