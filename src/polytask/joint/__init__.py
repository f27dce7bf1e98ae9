"""Baxter's own algorithm: a trunk and a small network for each task, trained together."""
