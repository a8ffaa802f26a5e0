"""The pages of the manual, and the code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]

_SAMPLE = re.compile(
    r"""(?P<excuse>^<!--\ not\ run:[^\n]*-->\n+)?
    ^```(?P<language>\w+)\n(?P<code>.*?)^```\n
    (?:\n```text\n(?P<printed>.*?)^```\n)?""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


class Sample(NamedTuple):
    """A block of code. A block of `text` right after it is what it prints."""

    excuse: str | None
    language: str
    code: str
    printed: str | None


def all_samples(page):
    return [Sample(**found.groupdict()) for found in _SAMPLE.finditer(page.read_text())]


def samples(page, language):
    return [sample.code for sample in all_samples(page) if sample.language == language]
