"""A plan as users get it, and how it is shown."""

import html
from dataclasses import asdict, dataclass, fields
from typing import Any

from dask.utils import format_bytes

_COLUMNS = ("Stage", "Passes", "Reads", "Worker", "Client", "Scratch", "Tasks", "Requests")


@dataclass(frozen=True)
class StageCost:
    """One stage. Its fields mean what those of `RunPlan` do."""

    name: str
    passes: tuple[int, int]
    bytes_read: tuple[int, int]
    worker_memory: int
    client_memory: int
    scratch: int
    tasks: int
    requests: int


def _size(nbytes: int) -> str:
    return format_bytes(nbytes) if nbytes else "-"


def _cells(name: str, cost: "StageCost | RunPlan") -> list[str]:
    passes = " to ".join(map(str, dict.fromkeys(cost.passes))) if cost.passes[1] else "-"
    read = " to ".join(map(_size, dict.fromkeys(cost.bytes_read)))
    sizes = map(_size, (cost.worker_memory, cost.client_memory, cost.scratch))
    counts = (f"{count:,}" if count else "-" for count in (cost.tasks, cost.requests))
    return [name, passes, read, *sizes, *counts]


@dataclass(frozen=True, repr=False)
class RunPlan:
    """What a run will do, and why. It prints as a table.

    Attributes
    ----------
    solver : str
        Those of a chain are joined by " > ".
    reasons : tuple of str
    stages : tuple
        Each has a `name`, and its own figures under the names below.
    passes, bytes_read : (int, int)
        The least and the most. The bytes are uncompressed.
    worker_memory, client_memory : int
        The peak bytes above those of the idle process.
    scratch : int
        The peak bytes in scratch storage.
    tasks, requests : int
        Estimates of the tasks, and of the requests to scratch storage, with the most passes.
    """

    solver: str
    reasons: tuple[str, ...]
    stages: tuple[StageCost, ...]

    def _total(self, name: str) -> tuple[int, int]:
        bounds = [getattr(stage, name) for stage in self.stages]
        return sum(least for least, _ in bounds), sum(most for _, most in bounds)

    @property
    def passes(self) -> tuple[int, int]:
        return self._total("passes")

    @property
    def bytes_read(self) -> tuple[int, int]:
        return self._total("bytes_read")

    @property
    def worker_memory(self) -> int:
        return max((stage.worker_memory for stage in self.stages), default=0)

    @property
    def client_memory(self) -> int:
        return max((stage.client_memory for stage in self.stages), default=0)

    @property
    def scratch(self) -> int:
        return sum(stage.scratch for stage in self.stages)

    @property
    def tasks(self) -> int:
        return sum(stage.tasks for stage in self.stages)

    @property
    def requests(self) -> int:
        return sum(stage.requests for stage in self.stages)

    def to_dict(self) -> dict[str, Any]:
        """Give all attributes, in types that JSON takes."""
        totals = [each.name for each in fields(StageCost) if each.name != "name"]
        return {**{name: getattr(self, name) for name in totals}, **asdict(self)}

    def _rows(self) -> list[list[str]]:
        return [*(_cells(stage.name, stage) for stage in self.stages), _cells("In all", self)]

    def __repr__(self) -> str:
        rows = [list(_COLUMNS), *self._rows()]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = [
            "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
            for name, *figures in rows
        ]
        reasons = [f"- {reason}" for reason in self.reasons]
        solver = [f"Solver: {self.solver}"] if self.solver else []
        return "\n".join([*solver, *reasons, *(["", *table] if self.stages else [])])

    def _repr_html_(self) -> str:
        def each(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        *stages, total = self._rows()
        body = "".join(f"<tr>{each('td', row)}</tr>" for row in stages)
        return (
            f"<p>Solver: {each('b', [self.solver])}</p><ul>{each('li', self.reasons)}</ul>"
            f"<table><thead><tr>{each('th', _COLUMNS)}</tr></thead>"
            f"<tbody>{body}<tr>{each('th', total)}</tr></tbody></table>"
        )
