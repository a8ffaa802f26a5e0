"""The pages of the manual, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def samples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
