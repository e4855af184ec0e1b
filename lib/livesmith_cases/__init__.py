"""Runs, cases and rulings in the log, and the worker that takes a case through a step."""
