"""Heads that move: each task, and each group around it, is a state that evolves in time."""
