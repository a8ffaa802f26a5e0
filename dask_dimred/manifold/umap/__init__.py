"""UMAP: a fuzzy graph, a coarse one to start from, and a layout in rounds."""
