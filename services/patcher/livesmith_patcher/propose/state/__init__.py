"""Transformations for fixes beyond the automatic boundary. Each result is a candidate."""
