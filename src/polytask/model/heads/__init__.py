"""Heads: what each task has learnt."""
