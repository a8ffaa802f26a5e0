"""Saying what a run will cost, before any pass."""
