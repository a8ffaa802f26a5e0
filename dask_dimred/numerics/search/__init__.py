"""Nearest rows within memory: metrics, exact scans, k-means cells and graph walks."""
