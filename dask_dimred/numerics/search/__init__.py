"""Nearest rows within memory: metrics, exact scans, k-means leaves and graph walks."""
