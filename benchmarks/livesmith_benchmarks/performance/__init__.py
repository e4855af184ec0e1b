"""Measures the builder beside stock kpatch-build, and beside the least that a build can cost."""
