"""The Jinja environment of the report templates, which escapes every value."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from opconform.reports.text import describe_incidents


@cache
def get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("opconform.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.globals["describe_incidents"] = describe_incidents
    return environment
