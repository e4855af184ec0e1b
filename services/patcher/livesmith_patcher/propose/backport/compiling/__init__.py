"""Rewrites for a fix that applies and does not compile. Each file answers one kind of error."""
