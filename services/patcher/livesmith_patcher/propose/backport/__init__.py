"""Proposers for a fix that was written for another kernel."""
