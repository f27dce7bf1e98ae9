"""What is chosen on held-out rows: the blend, the shapes of likelihoods, and the calibrator."""
