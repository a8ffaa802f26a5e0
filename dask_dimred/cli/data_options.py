"""The arguments that say which stores to read, which part of them, and how to prepare it."""

import argparse
import json
import re
from collections.abc import Iterator
from typing import Any

CHOICES = {
    "climatology": ("monthly", "daily"),
    "missing": ("raise", "drop", "fill"),
    "absent_chunks": ("warn", "raise", "ignore"),
}

_ROLES = ("input", "query", "output", "model", "scratch")
_SECRET = re.compile("key|secret|token|password|credential|auth|connection_string", re.IGNORECASE)
_SHORTEST_SECRET = 4


def dimensions_of(text: str) -> list[str | int]:
    names = [name.strip() for name in text.split(",")]
    return [int(name) if name.removeprefix("-").isdecimal() else name for name in names]


def time_range_of(text: str) -> tuple[str | None, str | None]:
    if text.count("/") != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not START/STOP, such as 1991/2020-06")
    start, stop = (end.strip() or None for end in text.split("/"))
    return start, stop


def _missing_values(text: str) -> list[float]:
    words = [] if text.strip().lower() in ("none", "", "()") else text.split(",")
    try:
        return [
            int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in words
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no number, list such as -1,-2, or 'none'"
        ) from None


def _total(text: str) -> float | str:
    try:
        return text if text == "median" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number, nor 'median'") from None


def _storage_option(text: str) -> tuple[str | None, str, Any]:
    """Give the role, the name and the value. No message shows the value."""
    name, equals, value = text.partition("=")
    role, _, name = name.rpartition(".")
    if not (equals and name.isidentifier() and role in ("", *_ROLES)):
        raise argparse.ArgumentTypeError(
            f"give NAME=VALUE, or ROLE.NAME=VALUE with a role from {', '.join(_ROLES)}"
        )
    word = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    try:
        parsed = json.loads(word)
    except ValueError:
        if value.startswith("{"):
            raise argparse.ArgumentTypeError(f"the value of {name} is no valid JSON") from None
        parsed = value
    is_number = type(parsed) in (int, float)
    return role or None, name, value if is_number and _SECRET.search(name) else parsed


def _secrets(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _secrets(f"{name}.{inner}", each)
    elif isinstance(value, str) and _SECRET.search(name) and len(value) >= _SHORTEST_SECRET:
        yield value


def secrets_in(arguments: argparse.Namespace) -> list[str]:
    """List the values of the storage options that no message may show."""
    given = getattr(arguments, "storage_option", [])
    return [secret for _, name, value in given for secret in _secrets(name, value)]


def add_stores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "stores",
        nargs="+",
        metavar="STORE",
        help="one INPUT or several to join (Zarr folders, zips or URLs), then the OUTPUT to write",
    )
    parser.add_argument(
        "--in-place", action="store_true", help="write into an AnnData INPUT, and give no OUTPUT"
    )
    add_selection(parser)


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument("--key", help="the array in INPUT, such as layers/counts or sst")
    group.add_argument(
        "--sample-dims",
        type=dimensions_of,
        metavar="DIMS",
        help="names or positions, such as y,x (default: the first dimension)",
    )
    group.add_argument("--level", type=int, metavar="N", help="of an OME-Zarr image (default: 0)")
    group.add_argument(
        "--missing-values",
        type=_missing_values,
        action="extend",
        metavar="VALUES",
        help="stored values that mean missing, such as -1,-2; or 'none', to say that none does",
    )
    group.add_argument("--obs-mask", metavar="KEY", help="keep the rows where this column is true")
    group.add_argument(
        "--time-range",
        type=time_range_of,
        metavar="START/STOP",
        help="such as 1991/2020; reduce fits on it and writes all times, the others keep only it",
    )
    group.add_argument(
        "--absent-chunks",
        choices=CHOICES["absent_chunks"],
        help="what to do if INPUT lacks chunks, which read as its fill value (default: warn)",
    )
    add_storage_option(group)


def add_storage_option(group: Any) -> None:
    group.add_argument(
        "--storage-option",
        type=_storage_option,
        action="append",
        default=[],
        metavar="[ROLE.]NAME=VALUE",
        help=f"for fsspec, such as anon=true; for all URLs, or one of {', '.join(_ROLES)}",
    )


def add_steps(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("preprocessing", "In this order. A saved model keeps it.")
    group.add_argument(
        "--normalize-total",
        type=_total,
        metavar="N",
        help="scale each row to this sum, or 'median'",
    )
    group.add_argument("--log1p", action="store_true", help="take log(1 + x)")
    group.add_argument("--var-mask", metavar="KEY", help="keep the features where this is true")
    group.add_argument("--climatology", choices=CHOICES["climatology"], help="subtract it")
    group.add_argument(
        "--missing",
        choices=CHOICES["missing"],
        default="raise",
        help="what to do with cells that are missing in only some samples (default: raise)",
    )
    group.add_argument(
        "--weights", metavar="KEY", help="an array in INPUT, or 'coslat' for sqrt(cos(latitude))"
    )
