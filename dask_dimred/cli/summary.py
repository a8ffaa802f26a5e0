"""What a command tells: its warnings as they come, and in the end one summary."""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

from dask_dimred.engine.fit.checkpoints import KINDS, Checkpointer
from dask_dimred.errors import RunError
from dask_dimred.storage.urls import public

_STATUSES = {0: "done", 1: "failed", 2: "refused"}


class StrictError(RunError):
    """A quality warning came, and --strict was given."""


class Respelling(logging.Formatter):
    """Gives the lines of progress in the terms of the messages."""

    def __init__(self, summary: "Summary") -> None:
        super().__init__()
        self._summary = summary

    def format(self, record: logging.LogRecord) -> str:
        return self._summary.spell(super().format(record))


class Summary:
    """`facts` go into the summary as they are, and `lines` are printed in its place.

    `spell` rewords a message for the user. Outputs and kept stages have the warnings without that.
    """

    def __init__(self, command: str, secrets: list[str]) -> None:
        self.checkpointer, self._started = Checkpointer(), time.perf_counter()
        self.facts: dict[str, Any] = {"command": command}
        self.lines: list[str] = []
        self.secrets = secrets
        self.spell: Callable[[str], str] = str

    def _safe(self, message: object) -> str:
        text = public(message)
        for secret in self.secrets:  # a service may quote them in its answer
            text = text.replace(secret, "***")
        return text

    def say(self, label: str, message: object) -> None:
        print(f"dask-dimred: {label}: {self.spell(self._safe(message))}", file=sys.stderr)

    def hear(self, message: object, category: type[Warning], *_: object, **__: object) -> None:
        """Stand in for `warnings.showwarning`."""
        kind = next(name for name, known in KINDS.items() if issubclass(category, known))
        if (entry := (kind, self._safe(message))) not in self.checkpointer.warnings:
            self.say("warning", message)
        self.checkpointer.warnings.append(entry)

    @property
    def warnings(self) -> list[dict[str, str]]:
        distinct = dict.fromkeys(self.checkpointer.warnings)
        return [{"kind": kind, "message": message} for kind, message in distinct]

    def check(self, *, gaps_expected: bool) -> None:
        """Stop at a quality warning. One about empty cells is none, if those were declared."""
        harmless = ("other", "missing") if gaps_expected else ("other",)
        found = [each for each in self.warnings if each["kind"] not in harmless]
        if found:
            advice = " If such gaps are expected, missing='drop' lets --strict accept them."
            raise StrictError(
                f"--strict stops at {len(found)} quality warning(s), and publishes nothing. The "
                f"first: {found[0]['message']}{advice * (found[0]['kind'] == 'missing')}"
            )

    def as_dict(self, status: int = 0, error: object = None) -> dict[str, Any]:
        return {
            "status": _STATUSES[status],
            "exit_status": status,
            "error": error and self.spell(self._safe(error)),
            **self.facts,
            "warnings": [own | {"message": self.spell(own["message"])} for own in self.warnings],
            "stages": self.checkpointer.timings,
            "seconds": round(time.perf_counter() - self._started, 3),
        }
