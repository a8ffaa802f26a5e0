"""Saving and loading fitted models."""

from dask_dimred.persistence.models import load_model, save_model

__all__ = ["load_model", "save_model"]
