"""Naming tasks, and putting them on top of a Dask graph."""

import uuid
from collections.abc import Iterable

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import GraphNode

# Starts the name of a layer that describes an array, and that no task needs.
DESCRIPTION = "source-"


def task_name(label: str) -> str:
    """Make a new name, which the dashboard shows as `label`."""
    return f"{label}-{uuid.uuid4().hex}"


def with_layer(name: str, tasks: Iterable[GraphNode], *below: HighLevelGraph) -> HighLevelGraph:
    """Put a layer of tasks on top of other graphs."""
    base = HighLevelGraph.merge(*below)
    layers = {**base.layers, name: {task.key: task for task in tasks}}
    # Naming the inner layers too would stop Dask from fusing them.
    tops = {layer for layer, users in base.dependents.items() if not users}
    tops = {layer for layer in tops if not layer.startswith(DESCRIPTION)}
    return HighLevelGraph(layers, {**base.dependencies, name: tops})
