"""Render plain summaries as text, plots and pages. No statistics. Private."""
