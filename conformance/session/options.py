"""The options that `pytest` and `opconform run` share, and their parsing into `Settings`."""

import re
import secrets
from collections.abc import Callable
from math import isfinite
from pathlib import Path
from typing import Any

from opconform.backends.catalog import NAMED_BACKENDS, get_backend_family, normalize_backend_name
from opconform.conformance.known_failures.file import read_known_failures, read_shipped_failures
from opconform.conformance.session.settings import DEFAULT_TIMEOUT, PROFILES, Settings
from opconform.oracle.dialects import DIALECTS, find_op
from opconform.oracle.dtypes import as_dtype
from opconform.oracle.errors import lookup_name
from opconform.oracle.registry import VERSIONS
from opconform.strategies.scenarios import Scenario, find_scenario

OPTIONS: dict[str, dict[str, Any]] = {
    "--backend": {
        "metavar": "B",
        "default": "strict",
        "help": f"{', '.join(NAMED_BACKENDS)}, torch:DEVICE, an entry point, "
        "an Array API module or an adapter file (default: strict)",
    },
    "--ops": {"metavar": "A,B", "action": "append", "help": "ops or aliases (default: all)"},
    "--scenarios": {"metavar": "A,B", "action": "append", "help": f"some of {', '.join(Scenario)}"},
    "--dtypes": {
        "metavar": "A,B",
        "action": "append",
        "help": "dtypes of the first data operand (default: all)",
    },
    "--seed": {"metavar": "N", "default": "0", "help": "an integer, or 'random' (default: 0)"},
    "--profile": {
        "metavar": "P",
        "default": "standard",
        "help": "quick, standard (default) or thorough",
    },
    "--dialect": {
        "metavar": "D",
        "help": f"check against one of {', '.join(DIALECTS)} (default: the backend's)",
    },
    "--api-version": {
        "metavar": "V",
        "help": f"check against this version of the standard, {VERSIONS[0]} to {VERSIONS[-1]} "
        "(default: the version that the module declares)",
    },
    "--timeout": {
        "metavar": "SECONDS",
        "help": f"the timeout of one small call (default: {DEFAULT_TIMEOUT:g})",
    },
    "--known": {
        "metavar": "FILE",
        "action": "append",
        "help": "a known-failures file; may be repeated",
    },
    "--shard": {"metavar": "I/N", "help": "run only shard I of N, from 1, for `opconform merge`"},
    "--results": {"metavar": "FILE.json", "type": Path, "help": "write the results file"},
    "--resume": {
        "action": "store_true",
        "help": "keep the cells that are already in --results, and run only the others",
    },
    "--report": {"metavar": "FILE.html", "type": Path, "help": "write the HTML report"},
}
"""The keyword arguments of `add_argument` for each option."""


def _parse_name_list(
    option: str, values: list[str] | None, resolve_name: Callable[[str], Any]
) -> tuple[Any, ...]:
    """Resolve the names in the `values` of a repeatable option, which commas or spaces separate."""
    names = " ".join(values or []).replace(",", " ").split()
    if values and not names:
        raise ValueError(f"--{option} needs at least one name, got {values!r}")
    return tuple(dict.fromkeys(map(resolve_name, names)))


def _parse_seed(text: str) -> int:
    if text.strip().lower() == "random":
        return secrets.randbelow(2**32)
    try:
        if 0 <= int(text) < 2**63:
            return int(text)
    except ValueError:
        pass
    raise ValueError(f"--seed takes an integer from 0 to 2**63 - 1, or 'random', not {text!r}")


def _parse_timeout(text: str | None) -> float:
    try:
        seconds = DEFAULT_TIMEOUT if text is None else float(text)
        if isfinite(seconds) and 0 < seconds <= 86400:
            return seconds
    except ValueError:
        pass
    raise ValueError(f"--timeout takes a number of seconds above 0 and up to 86400, not {text!r}")


def _parse_shard(text: str | None, seed: str) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    if not (parts and 1 <= int(parts[1]) <= int(parts[2])):
        raise ValueError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text!r}")
    if seed.strip().lower() == "random":
        raise ValueError(
            f"all shards need the same seed, so --shard {text} needs "
            f"an integer --seed, not {seed!r}"
        )
    return int(parts[1]), int(parts[2])


def find_dialect(name: str | None) -> str | None:
    """Return the canonical spelling of the dialect `name`. Raises ValueError for an unknown one."""
    return (
        None
        if name is None
        else lookup_name("dialect", name, {dialect: dialect for dialect in DIALECTS})
    )


def read_settings(options: Any, *, strict: bool) -> Settings:
    """Validate the parsed `options`. Raises ValueError with a message for the user."""
    backend, known_files = normalize_backend_name(options.backend), tuple(options.known or ())
    shipped_entries = (
        read_shipped_failures(backend.partition(":")[0]) if get_backend_family(backend) else []
    )
    return Settings(
        backend=backend,
        dialect=find_dialect(options.dialect),
        ops=_parse_name_list("ops", options.ops, lambda name: find_op(name).name),
        scenarios=_parse_name_list("scenarios", options.scenarios, find_scenario),
        dtypes=_parse_name_list("dtypes", options.dtypes, lambda name: as_dtype(name).name),
        seed=_parse_seed(options.seed),
        profile=lookup_name("profile", options.profile, {name: name for name in PROFILES}),
        timeout=_parse_timeout(options.timeout),
        strict=strict,
        api_version=options.api_version
        and lookup_name("version of the standard", options.api_version, {v: v for v in VERSIONS}),
        shard=_parse_shard(options.shard, options.seed),
        known_files=known_files,
        entries=(
            *shipped_entries,
            *(entry for path in known_files for entry in read_known_failures(Path(path), path)),
        ),
    )
