"""Reasons why a reference gives no expected result."""


class UnusableReferenceError(ValueError):
    """The reference gives no expected result for these inputs."""


class ReferenceRaisedError(UnusableReferenceError):
    """The reference raised an exception for these inputs. `__cause__` is that exception."""


class UntraceableReferenceError(UnusableReferenceError):
    """The reference calls an op that the error model does not support."""

    def __init__(self, op: str, reason: str = "the error model has no rule for it") -> None:
        super().__init__(op, reason)
        self.op, self.reason = op, reason

    def __str__(self) -> str:
        return f"the reference cannot be traced at {self.op}: {self.reason}"


class RandomReferenceError(UnusableReferenceError):
    """The reference draws random numbers, so it has no single expected result."""

    def __init__(self, op: str) -> None:
        super().__init__(op)
        self.op = op

    def __str__(self) -> str:
        return (
            f"the reference is random: it calls {self.op}. Pass the random values as an input, "
            "or call eval() on a module that has dropout"
        )
