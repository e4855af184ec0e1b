"""Turns an attempt into a livepatch module with kpatch-build."""
