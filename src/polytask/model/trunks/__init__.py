"""Trunks: from inputs to the shared mean and the features."""
