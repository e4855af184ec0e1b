"""Gives types back the layout that the running kernel has, or refuses the fix."""
