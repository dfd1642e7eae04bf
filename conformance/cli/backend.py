"""The commands for the author of an adapter: `new-backend` and `check-backend`."""

import argparse
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from opconform.backends.catalog import normalize_backend_name
from opconform.conformance.session.options import find_dialect
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.reports.text import escape_unprintable


def _write_adapter_template(options: argparse.Namespace) -> int:
    name = options.name.strip().removesuffix(".py")
    if not name.isidentifier():
        raise ValueError(
            f"NAME {options.name!r} is not a Python identifier; use letters, digits and underscores"
        )
    path = Path(f"{name}.py")
    text = (files("opconform.backends") / "new_backend.txt").read_text(encoding="utf-8")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text.replace("NAME", name))
    except FileExistsError:
        raise ValueError(f"{path} exists already, and is left as it is") from None
    print(f"wrote {path}. Edit it, and then:\n  opconform check-backend {path}")
    print(f"  opconform run --backend {path} --profile quick --report report.html")
    return 0


def _check_adapter(options: argparse.Namespace) -> int:
    settings = Settings(normalize_backend_name(options.backend), find_dialect(options.dialect))
    with Run(settings) as run:
        info, capabilities = run.backend_info, run.backend.query_capabilities((), thorough=True)
        ops = DIALECTS[run.dialect]
        supported_count = sum(
            run.get_signature(op).function in run.capabilities.functions for op in ops
        )
    views = "share memory with their base"
    if not capabilities.views:
        views = "do not show a write to their base; if they have strides, set `strided = True`"
    lines = [f"{info.name} {info.version} on {info.device}, in the {info.dialect} dialect"]
    lines += [f"  it has {supported_count} of the dialect's {len(ops)} ops, and its views {views}"]
    lines += [f"  declared: {name} = {value}" for name, value in info.traits.items()]
    lines += [
        f"  FAIL {check_name}: {error}" if error else f"  ok   {check_name}"
        for check_name, error in capabilities.adapter_checks
    ]
    failed_count = sum(bool(error) for _, error in capabilities.adapter_checks)
    lines.append(
        f"{failed_count} of {len(capabilities.adapter_checks)} trials fail."
        if failed_count
        else "The adapter works."
    )
    print(*map(escape_unprintable, lines), sep="\n")
    return int(bool(failed_count))


def add_backend_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    new_parser = add_parser("new-backend", help="write an adapter file to start from")
    new_parser.add_argument("name", metavar="NAME", help="it is written to NAME.py")
    new_parser.set_defaults(command=_write_adapter_template)

    check_parser = add_parser("check-backend", help="test an adapter itself")
    check_parser.add_argument("backend", metavar="B", help="an adapter file or a backend's name")
    check_parser.add_argument("--dialect", metavar="D", help="default: the backend's")
    check_parser.set_defaults(command=_check_adapter)
