"""Which inputs are alike, and which few stand for the rest."""
