"""Nested values as JSON and back, without pickle: the one walk behind models and checkpoints.

Plain values and lists stand for themselves. Any other is an object with one key, its tag:

- a leaf, such as `{"array": NAME}`, points to something that is stored beside the JSON;
- a record, such as `{"metric": {"name": "cosine"}}`, holds the fields that it is built from.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Leaf(NamedTuple):
    tag: str
    content: Any


class Record(NamedTuple):
    tag: str
    fields: Mapping[str, Any]


def fields_of(value: Any) -> dict[str, Any]:
    """Give the arguments from which a dataclass or a named tuple can be built again."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {at.name: getattr(value, at.name) for at in dataclasses.fields(value) if at.init}


def encode(value: Any, take_apart: Callable[[Any, str], Any], name: str = "") -> Any:
    """Give the JSON of a value.

    `take_apart` gets each value that is not plain, with a name made of the path to it. It gives a
    `Leaf`, a `Record`, or a plain value or list that stands in for it.
    """
    if value is not None and type(value) not in (bool, int, float, str, list):
        value = take_apart(value, name)
    match value:
        case Leaf(tag, content):
            return {tag: content}
        case Record(tag, fields):
            return {tag: {at: encode(fields[at], take_apart, f"{name}{at}_") for at in fields}}
        case list():
            return [encode(each, take_apart, f"{name}{at}_") for at, each in enumerate(value)]
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
    return value


def decode(
    tree: Any,
    leaves: Mapping[str, Callable[[Any], Any]],
    build: Callable[[str, dict[str, Any]], Any],
) -> Any:
    """Give the value that some JSON stands for. Nothing is called but `leaves` and `build`."""
    if isinstance(tree, list):
        return [decode(each, leaves, build) for each in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, content),) = tree.items()
    if tag == "float":
        return float(content)
    if tag in leaves:
        return leaves[tag](content)
    return build(tag, {at: decode(each, leaves, build) for at, each in dict(content).items()})
