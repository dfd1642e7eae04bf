"""`check(kernel, op=...)`: runs one op's cells with the user's kernel as the backend."""
