"""What a model has learnt, in the terms of a mixed model. It needs no torch."""
