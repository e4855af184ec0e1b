"""Rewrites that get around a limit of kpatch and leave the fix's meaning as it is."""
