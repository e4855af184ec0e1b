"""Gives types, constants and exported functions back the form that the running kernel has."""
