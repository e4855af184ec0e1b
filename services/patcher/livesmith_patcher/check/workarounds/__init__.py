"""Checks of the workarounds for kpatch: that a copy, or a kept variable, changes no meaning."""
