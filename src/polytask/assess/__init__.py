"""Models and tables in, records out: evaluate, certify and plan. Private."""
