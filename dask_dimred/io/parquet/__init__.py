"""Parquet as an input and as an output. pyarrow does the reading and the writing."""
