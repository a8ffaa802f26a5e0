"""Measuring and reporting. The counters are Linux's."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def peak_memory(pid: int) -> int:
    """Give the most resident bytes that a process has had; 0 once it has ended.

    `getrusage` would not do: its peak is inherited from the parent.
    """
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return 1024 * int(found[1]) if found else 0


def warm(store: Path) -> None:
    """Bring a store into the page cache."""
    for path in store.rglob("*"):
        if path.is_file():
            path.read_bytes()


def worst_error(found: Sequence[float] | None, exact: np.ndarray) -> str:
    return "" if found is None else f"{np.abs(np.asarray(found) / exact - 1).max():.1e}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))
