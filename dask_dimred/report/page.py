"""Laying out a run's summary and pictures. All text goes in through `ElementTree`, as text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from dask_dimred.engine.fit.provenance import as_text

GENERATOR = '<meta name="generator" content="dask-dimred">'

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: white;
       max-width: 58rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dbe1 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 0.2rem 1rem 0.2rem 0 }
th { font-weight: normal; color: #55616e; width: 34% }
figure { margin: 1.5rem 0 }
figcaption { font-weight: 600 }
img { width: 100% }
meter { width: 60%; margin-right: 0.8rem }
.warning { border-left: 4px solid #c77700; background: #fff6e5; padding: 0.1rem 1rem;
           margin: 0.8rem 0 }
"""


def _add(parent: Element, tag: str, text: object = None, **attributes: str) -> Element:
    child = SubElement(parent, tag, attributes)
    child.text = None if text is None else str(text)
    return child


def _table(parent: Element, rows: Mapping[str, Any]) -> None:
    table = _add(parent, "table")
    for name, value in rows.items():
        if value not in (None, {}, []):
            row = _add(table, "tr")
            _add(row, "th", name)
            _add(row, "td", as_text(value))


def _warnings(body: Element, warnings: Sequence[Mapping[str, str]]) -> None:
    _add(body, "h2", "Warnings")
    if not warnings:
        _add(body, "p", "None.")
    for warning in warnings:
        # A warning of this library says what happened in its first sentence, and then what to do.
        finding, *advice = re.split(r"(?<=\.) (?=[A-Z])", warning["message"], maxsplit=1)
        box = _add(body, "div", **{"class": "warning"})
        _add(box, "p", finding)
        if advice:
            _add(_add(box, "p"), "b", "What to do: ").tail = advice[0]


def _times(body: Element, summary: Mapping[str, Any]) -> None:
    _add(body, "h2", "Time by stage")
    if not summary["stages"]:
        _add(body, "p", "The output was up to date, so nothing was computed.")
    seconds: dict[str, float] = {}
    for stage in summary["stages"]:
        name = stage["stage"] + " (kept from an earlier try)" * stage["resumed"]
        seconds[name] = seconds.get(name, 0) + stage["seconds"]
    table, whole = _add(body, "table"), summary["seconds"]
    for name, spent in {**seconds, "The whole command": whole}.items():
        row = _add(table, "tr")
        _add(row, "th", name.rpartition("/")[2], style=f"padding-left: {name.count('/')}rem")
        _add(_add(row, "td"), "meter", value=str(spent), max=str(whole)).tail = f"{spent:,.1f} s"


def page(summary: Mapping[str, Any], pictures: Iterable[tuple[str, str]], stamp: str) -> str:
    """Give the page for what `--json` prints, and for some captions with their images' URLs.

    The `stamp` stands near its start, to know it by.
    """
    title = " → ".join(step["class"] for step in summary["steps"])
    html = Element("html", lang="en")
    head, body = _add(html, "head"), _add(html, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="generator", content="dask-dimred")
    _add(head, "meta", name="dimred-run", content=stamp)
    _add(head, "meta", name="viewport", content="width=device-width")
    _add(head, "meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", title)
    _add(head, "style", _STYLE)
    _add(body, "h1", title)
    facts = {
        name.capitalize(): summary.get(name) for name in ("inputs", "options", "output", "model")
    }
    _table(body, facts | {"Result": "{:,} x {:,}".format(*summary["shape"])})
    _warnings(body, summary["warnings"])
    for caption, url in pictures:
        figure = _add(body, "figure")
        _add(figure, "figcaption", caption)
        _add(figure, "img", src=url, alt=caption)
    _add(body, "h2", "Quality")
    for step in summary["steps"]:
        _add(body, "h3", step["class"])
        _table(body, {**step["quality"], "parameters": step["parameters"]})
    _times(body, summary)
    _add(body, "h2", "Versions")
    _add(body, "p", ", ".join(f"{name} {each}" for name, each in summary["versions"].items()))
    return f"<!doctype html>\n{tostring(html, encoding='unicode', method='html')}\n"
