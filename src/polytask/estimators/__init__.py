"""Thin scikit-learn classes over the core, and their files. Private."""
