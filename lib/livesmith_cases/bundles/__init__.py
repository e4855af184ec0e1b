"""Cumulative bundles: which fixes go into one, and which bundle it replaces."""
