"""The command's arguments. Nothing heavy is imported, so that help and mistakes answer at once."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from dask_dimred.cli.data_options import add_selection, add_steps, add_storage_option, add_stores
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


def _add_json(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print one summary as JSON")


def _add_outcome(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outcome", "A result that is up to date is left as it is.")
    group.add_argument("--overwrite", action="store_true", help="compute anew, and replace results")
    group.add_argument(
        "--strict", action="store_true", help="fail at a quality warning, and publish nothing"
    )
    group.add_argument("--report", metavar="FILE", help="write an HTML page about the run")
    _add_json(group)


def _add_method(parser: argparse.ArgumentParser, *, planning: bool) -> None:
    methods = [*METHODS, "neighbors"] if planning else METHODS
    parser.add_argument("--method", choices=methods, default="pca", help="(default: pca)")
    parser.add_argument(
        "--n-components",
        type=_components,
        required=not planning,
        metavar="N",
        help="a count or, for pca and svd, a fraction of the variance such as 0.95",
    )
    parser.add_argument(
        "--labels", metavar="KEY", help="in INPUT, for lda, nca and lmnn, or to colour a report"
    )
    _add_parameters(parser, "whiten=true or n_neighbors=12")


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
    _add_method(reduce, planning=False)
    reduce.add_argument("--model", metavar="PATH", help="also save the fitted model here")

    transform = command("transform", "Reduce the rows of INPUT with a saved MODEL.")
    transform.add_argument("model", metavar="MODEL", help="written by --model or save_model")
    add_stores(transform)
    transform.add_argument(
        "--append", action="store_true", help="embed only the rows that OUTPUT does not have yet"
    )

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

    run = command("run", "Run the chain of methods in a job file. Flags go before its values.")
    run.add_argument("job", metavar="JOB.toml")
    add_storage_option(run)
    for each in (reduce, transform, neighbors, run):
        _add_outcome(each)
        _add_cluster(each)

    plan = command("plan", "Say what reduce, neighbors or run would do and need, without a pass.")
    plan.add_argument("stores", nargs="+", metavar="INPUT", help="or a job file, ending in .toml")
    add_selection(plan)
    add_steps(plan)
    _add_method(plan, planning=True)
    _add_json(plan)
    _add_cluster(plan)

    demo = command("demo", "Reduce handwritten digits from Zarr to Zarr, and draw the result.")
    demo.add_argument(
        "folder", metavar="FOLDER", nargs="?", default="dimred-demo", help="(default: dimred-demo)"
    )
    return parser


def _place_stores(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    if getattr(arguments, "append", False) and (arguments.in_place or arguments.overwrite):
        parser.error("--append adds to OUTPUT, and goes with neither --in-place nor --overwrite")
    if arguments.command == "plan":
        arguments.inputs = arguments.stores
        if len(arguments.stores) == 1 and arguments.stores[0].lower().endswith(".toml"):
            arguments.job = arguments.stores[0]
    elif arguments.in_place:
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
    words = list(sys.argv[1:] if argv is None else argv)
    while "--missing-values" in words[:-1]:  # argparse would take -1,-2 for a flag
        at = words.index("--missing-values")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    arguments, rest = parser.parse_known_args(words)
    # Only their names are shown, as the value of a mistyped option may be a secret.
    unknown = [word.partition("=")[0] for word in rest if word.startswith("-")]
    if unknown or (rest and "stores" not in arguments):
        parser.error(f"unrecognized arguments: {' '.join(unknown or rest)}")
    if "stores" in arguments:
        arguments.stores += rest
        _place_stores(parser, arguments)
    return arguments
