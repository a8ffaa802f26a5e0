"""Real embeddings, made with public models from Hugging Face.

The text is the GNU Collaborative International Dictionary of English, from Debian's package
dict-gcide.
"""

import functools
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from benchmarks.data import write_once

_DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
_BERT, _MINILM = "google-bert/bert-base-multilingual-cased", "Xenova/all-MiniLM-L6-v2"
_BAND, _BATCH = 10_000, 100
_LEAST_WORDS = 5


def _download(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, name)


def _tokenizer(model: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(_download(model, "tokenizer.json")).compile()


@functools.cache
def _token_vectors() -> np.ndarray:
    from safetensors import safe_open

    weights = safe_open(_download(_BERT, "model.safetensors"), "np")
    return normalize(weights.get_tensor("bert.embeddings.word_embeddings.weight"))


def _lines(n: int) -> list[list[str]]:
    """Draw n different lines of the dictionary, in bands."""
    if not _DICTIONARY.is_file():
        raise SystemExit("This benchmark needs Debian's package dict-gcide.")
    text = gzip.decompress(_DICTIONARY.read_bytes()).decode("latin-1")
    words = (line.split() for line in text.splitlines())
    lines = sorted({" ".join(line) for line in words if len(line) >= _LEAST_WORDS})
    chosen = [lines[at] for at in np.random.default_rng(0).choice(len(lines), n, replace=False)]
    return [chosen[first : first + _BAND] for first in range(0, n, _BAND)]


def tokens(folder: Path) -> Path:
    """Store the 119,547 token vectors of multilingual BERT, with 768 features."""

    def bands() -> Iterable[np.ndarray]:
        vectors = _token_vectors()
        yield from np.split(vectors, range(_BAND, len(vectors), _BAND))

    return write_once(folder / "tokens.zarr", bands())


def averaged(folder: Path, n: int) -> Path:
    """Store the mean token vector of each of n lines, which is cheap to make for many."""

    def bands() -> Iterable[np.ndarray]:
        tokenizer, vectors = _tokenizer(_BERT), _token_vectors()
        for band in _lines(n):
            ids = [line.ids for line in tokenizer.encode_batch(band, add_special_tokens=False)]
            starts, columns = np.cumsum([0, *map(len, ids)]), np.concatenate(ids)
            ones = np.ones(columns.size, np.float32)
            yield normalize(
                sp.csr_array((ones, columns, starts), (len(ids), len(vectors))) @ vectors
            )

    return write_once(folder / f"averaged-{n}.zarr", bands())


def sentences(folder: Path, n: int = 100_000) -> Path:
    """Store what the sentence model all-MiniLM-L6-v2 makes of n lines, with 384 features."""

    def bands() -> Iterable[np.ndarray]:
        from onnxruntime import InferenceSession

        model = InferenceSession(_download(_MINILM, "onnx/model_quantized.onnx"))
        tokenizer = _tokenizer(_MINILM)

        def embed(lines: Sequence[list[int]]) -> np.ndarray:
            ids = np.array(lines)
            given = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            return model.run(None, {"input_ids": ids, **given})[0].mean(axis=1)

        for band in _lines(n):
            ids = [line.ids for line in tokenizer.encode_batch(band, padding=None)]
            lengths, vectors = np.array(list(map(len, ids))), np.empty((len(ids), 384), np.float32)
            for length in np.unique(lengths):  # lines of one length need no padding
                alike = np.flatnonzero(lengths == length)
                for some in np.split(alike, range(_BATCH, alike.size, _BATCH)):
                    vectors[some] = embed([ids[at] for at in some])
            yield normalize(vectors)

    return write_once(folder / f"sentences-{n}.zarr", bands())
