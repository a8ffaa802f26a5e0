"""Reading the text of an option as its value."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from dask_dimred.errors import InputError

ROLES = ("input", "query", "output", "model", "scratch")
_SECRET = re.compile("key|secret|token|password|credential|auth|connection_string", re.IGNORECASE)
_SHORTEST_SECRET = 4


def components(text: str) -> int | float | str:
    if text == "mle":
        return text
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise InputError(f"{text!r} is no count, nor a fraction like 0.95") from None


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{text!r} is not a whole number from 1")
    return int(text)


def parameter(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name:
        raise InputError(f"{text!r} is not NAME=VALUE, such as whiten=true")
    try:
        parsed = json.loads(value.lower().replace("none", "null"))
    except ValueError:
        try:
            parsed = float(value)
        except ValueError:
            parsed = value
    return name.replace("-", "_"), parsed


def dimensions(text: str) -> list[str | int]:
    names = [name.strip() for name in text.split(",")]
    return [int(name) if name.removeprefix("-").isdecimal() else name for name in names]


def time_range(text: str) -> tuple[str | None, str | None]:
    if text.count("/") != 1:
        raise InputError(f"{text!r} is not START/STOP, such as 1991/2020-06")
    start, stop = (end.strip() or None for end in text.split("/"))
    return start, stop


def numbers(text: str) -> list[float]:
    words = [] if text.strip().lower() in ("none", "", "()") else text.split(",")
    try:
        return [
            int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in words
        ]
    except ValueError:
        raise InputError(f"{text!r} is no number, list such as -1,-2, or 'none'") from None


def total(text: str) -> float | str:
    try:
        return text if text == "median" else float(text)
    except ValueError:
        raise InputError(f"{text!r} is no number, nor 'median'") from None


def storage_option(text: str) -> tuple[str | None, str, Any]:
    """Give the role, the name and the value. No message shows the value."""
    name, equals, value = text.partition("=")
    role, _, name = name.rpartition(".")
    if not (equals and name.isidentifier() and role in ("", *ROLES)):
        raise InputError(f"give NAME=VALUE, or ROLE.NAME=VALUE with a role from {', '.join(ROLES)}")
    word = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    try:
        parsed = json.loads(word)
    except ValueError:
        if value.startswith("{"):
            raise InputError(f"the value of {name} is no valid JSON") from None
        parsed = value
    is_number = type(parsed) in (int, float)
    return role or None, name, value if is_number and _SECRET.search(name) else parsed


def _secrets(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _secrets(f"{name}.{inner}", each)
    elif isinstance(value, str) and _SECRET.search(name) and len(value) >= _SHORTEST_SECRET:
        yield value


def secrets_in(options: Iterable[tuple[str | None, str, Any]]) -> list[str]:
    """List the values of some storage options that no message may show."""
    return [secret for _, name, value in options for secret in _secrets(name, value)]
