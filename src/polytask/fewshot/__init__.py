"""Embeddings in which a new class is learnt from one example."""
