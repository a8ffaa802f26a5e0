"""The estimators that a result comes from."""

from typing import Any


def steps_of(model: Any) -> list[Any]:
    """List a pipeline's estimators, or the one that is given."""
    if not hasattr(model, "steps"):
        return [] if model is None or isinstance(model, str) else [model]  # "passthrough"
    return [each for _, step in model.steps for each in steps_of(step)]
