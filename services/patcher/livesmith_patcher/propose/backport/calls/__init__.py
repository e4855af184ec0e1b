"""Adapts the lines that a fix adds to the names and signatures that the target has."""
