"""Learn how tasks move in time."""
