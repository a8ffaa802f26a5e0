"""The command's arguments. Nothing heavy is imported, so that help and mistakes answer at once."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from dask_dimred.cli.data_options import add_steps, add_stores
from dask_dimred.version import __version__

# The public class behind each value of --method.
METHODS = {
    "pca": "PCA",
    "svd": "TruncatedSVD",
    "kpca": "KernelPCA",
    "mds": "ClassicalMDS",
    "isomap": "Isomap",
    "lle": "LocallyLinearEmbedding",
    "lda": "LinearDiscriminantAnalysis",
    "nca": "NeighborhoodComponentsAnalysis",
    "lmnn": "LargeMarginNearestNeighbor",
}


def _components(text: str) -> int | float:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no count, nor a fraction like 0.95"
        ) from None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as whiten=true")
    try:
        parsed = json.loads(value.lower().replace("none", "null"))
    except ValueError:
        try:
            parsed = float(value)
        except ValueError:
            parsed = value
    return name.replace("-", "_"), parsed


def _add_parameters(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--param",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"a parameter of the estimator, such as {example}; may be repeated",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="seeds the method (default: 0)")


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster", "A local cluster starts unless one is joined.")
    group.add_argument("--scheduler", metavar="ADDRESS", help="join the cluster at this address")
    group.add_argument(
        "--workers", type=_count, metavar="N", help="local workers (default: one per core)"
    )
    group.add_argument(
        "--memory-limit",
        metavar="SIZE",
        help="for each local worker, such as 2GB (default: a share)",
    )
    group.add_argument(
        "--scratch", metavar="PATH", help="a folder or URL that all workers can reach"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dask-dimred",
        description="Dimensionality reduction for Zarr data larger than memory.",
        epilog="Exit status: 0 done, 2 the input or the options are wrong, 1 the run failed.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        # An abbreviation that works today could clash with a flag that is added later.
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    reduce = command("reduce", "Fit a method to INPUT, and write its reduced rows to OUTPUT.")
    add_stores(reduce)
    add_steps(reduce)
    reduce.add_argument("--method", choices=METHODS, default="pca", help="(default: pca)")
    reduce.add_argument(
        "--n-components",
        type=_components,
        required=True,
        metavar="N",
        help="a count or, for pca and svd, a fraction of the variance such as 0.95",
    )
    reduce.add_argument("--labels", metavar="KEY", help="in INPUT, for lda, nca and lmnn")
    _add_parameters(reduce, "whiten=true or n_neighbors=12")
    reduce.add_argument("--model", metavar="PATH", help="also save the fitted model here")
    _add_cluster(reduce)

    transform = command("transform", "Reduce the rows of INPUT with a saved MODEL.")
    transform.add_argument("model", metavar="MODEL", help="written by --model or save_model")
    add_stores(transform)
    _add_cluster(transform)

    neighbors = command("neighbors", "Write the nearest rows of INPUT, for each row, to OUTPUT.")
    add_stores(neighbors)
    add_steps(neighbors)
    neighbors.add_argument(
        "-k", "--n-neighbors", type=_count, default=15, metavar="N", help="(default: 15)"
    )
    neighbors.add_argument(
        "--metric",
        default="minkowski",
        metavar="NAME",
        help="manhattan, cosine, correlation and others (default: Euclidean)",
    )
    neighbors.add_argument("--query", metavar="STORE", help="search for these rows instead")
    neighbors.add_argument("--query-key", metavar="KEY", help="the array in STORE (default: --key)")
    _add_parameters(neighbors, "target_recall=0.95")
    _add_cluster(neighbors)

    demo = command("demo", "Reduce handwritten digits from Zarr to Zarr, and draw the result.")
    demo.add_argument(
        "folder", metavar="FOLDER", nargs="?", default="dimred-demo", help="(default: dimred-demo)"
    )
    return parser


def _place_stores(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    if arguments.in_place:
        arguments.inputs, arguments.output = arguments.stores, None
        if len(arguments.stores) > 1:
            parser.error("--in-place takes one INPUT and no OUTPUT")
        if getattr(arguments, "query", None):
            parser.error(
                "--in-place writes the graph among the rows of INPUT, and takes no --query"
            )
    else:
        *arguments.inputs, arguments.output = arguments.stores
        if not arguments.inputs:
            parser.error("OUTPUT is required, unless --in-place writes into an AnnData INPUT")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read a command line, in which options may stand between the stores."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # Only their names are shown, as the value of a mistyped option may be a secret.
    unknown = [word.partition("=")[0] for word in rest if word.startswith("-")]
    if unknown or (rest and arguments.command == "demo"):
        parser.error(f"unrecognized arguments: {' '.join(unknown or rest)}")
    if arguments.command != "demo":
        arguments.stores += rest
        _place_stores(parser, arguments)
    return arguments
