"""Moves the fields that a fix adds out of their types, so that every layout stays as it is."""
