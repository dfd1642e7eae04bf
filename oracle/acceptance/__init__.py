"""The sets of outputs that count as correct: exact values, intervals and joint constraints."""

from opconform.oracle.acceptance.exact import ExactAcceptance
from opconform.oracle.acceptance.interval import IntervalAcceptance

Acceptance = ExactAcceptance | IntervalAcceptance
