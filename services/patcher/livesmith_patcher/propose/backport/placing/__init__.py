"""Finds where the target has the code that a hunk changes, and makes the change there."""
