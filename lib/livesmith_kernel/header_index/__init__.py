"""Proves that most includers of a changed header cannot change. docs/headers.md says how.

A set of units is an int, with one bit for each of the target's units.
"""
