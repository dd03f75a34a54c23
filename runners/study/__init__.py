"""Conditions over seeds: planning, workers and tables."""
