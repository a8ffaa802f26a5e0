"""Label new rows by their nearest training rows, with an index that outlives the training store.

`atlas.toml` and `nightly.toml` do the same for cells, with the command.
"""

import shutil
import tempfile
from pathlib import Path

import zarr
from sklearn.datasets import load_digits

import dask_dimred as ddr


def main(folder: Path) -> None:
    digits = load_digits()
    for name, rows in {"train": slice(1500), "new": slice(1500, None)}.items():
        group = zarr.create_group(folder / f"{name}.zarr")
        group.create_array("images", data=digits.images[rows], chunks=(250, 8, 8))
        group.create_array("digit", data=digits.target[rows], chunks=(400,))

    X = ddr.open_matrix(folder / "train.zarr", "images")
    y = ddr.open_labels(folder / "train.zarr", "digit")
    classifier = ddr.KNeighborsClassifier(weights="distance", random_state=0).fit(X, y)
    print(f"Search: {classifier.algorithm_}, with a recall of {classifier.recall_:.3f}")
    print(f"Leave-one-out accuracy: {classifier.score(None, y):.3f}")
    ddr.save_model(classifier, folder / "model.zarr")
    shutil.rmtree(folder / "train.zarr")

    later = ddr.load_model(folder / "model.zarr")
    new = ddr.open_matrix(folder / "new.zarr", "images")
    accuracy = later.score(new, ddr.open_labels(folder / "new.zarr", "digit"))
    print(f"Accuracy on new rows: {accuracy:.2f}")
    confidence = later.predict_proba(new).max(axis=1)
    print(f"Rows with under two thirds of the votes: {(confidence < 2 / 3).sum().compute()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
