"""Exports, trace events and headers: what a running kernel offers, and a module cannot alter."""
