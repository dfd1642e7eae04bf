"""The modes of automatic differentiation."""

from enum import StrEnum


class Mode(StrEnum):
    """How a derivative is computed. A second-order mode names its outer pass first."""

    REVERSE = "reverse"
    FORWARD = "forward"
    REVERSE_OVER_REVERSE = "reverse-over-reverse"
    FORWARD_OVER_REVERSE = "forward-over-reverse"
    FORWARD_OVER_FORWARD = "forward-over-forward"

    @property
    def is_second_order(self) -> bool:
        return self in SECOND_ORDER_MODES

    @property
    def is_inner_forward(self) -> bool:
        """Whether the inner pass, or the only one, is in forward mode."""
        return self in (Mode.FORWARD, Mode.FORWARD_OVER_FORWARD)

    @property
    def seed_names(self) -> tuple[str, str]:
        """What the seeds of the inner pass and of the outer pass are called."""
        inner = "tangent" if self.is_inner_forward else "cotangent"
        return inner, "outer_cotangent" if self is Mode.REVERSE_OVER_REVERSE else "outer_tangent"


SECOND_ORDER_MODES = (
    Mode.REVERSE_OVER_REVERSE,
    Mode.FORWARD_OVER_REVERSE,
    Mode.FORWARD_OVER_FORWARD,
)
