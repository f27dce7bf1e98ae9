"""Whether a model in production needs attention. It needs no torch."""
