"""Exports, linkage and trace events: what a running kernel offers, and a module cannot alter."""
