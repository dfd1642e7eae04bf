"""The score as an SVG badge."""

from opconform.reports.results import Results
from opconform.reports.support import describe_limited_support
from opconform.reports.templating import get_template_environment
from opconform.reports.text import escape_unprintable, format_verdict

_CHARACTER_WIDTH = 6.1
"""The mean width of a character, in pixels."""


def render_badge(results: Results) -> str:
    """Return the SVG. Its text states the verdict too, for colour-blind readers."""
    score = "score {}/{}".format(*results.score)
    if not results.conforms:
        message, colour = f"fails, {score}", "#b3261e"
    elif results.partial or results.is_shard:
        message, colour = f"partial, {score}", "#59636e"
    elif not results.checks:
        message, colour = "not checked", "#59636e"
    elif describe_limited_support(results):
        message, colour = f"incomplete, {score}", "#59636e"
    else:
        message, colour = f"passes, {score}", "#0b6aa2"
    backend = results.backend
    return (
        get_template_environment()
        .get_template("badge.svg")
        .render(
            title=escape_unprintable(
                f"opconform: {backend.name} {backend.version} {format_verdict(results)}"
            ),
            message=message,
            colour=colour,
            width=round(_CHARACTER_WIDTH * len(message)),
        )
    )
