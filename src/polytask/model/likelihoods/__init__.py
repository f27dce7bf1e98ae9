"""How a target scatters around its score."""
