"""Patches, C, Kbuild, ELF and targets. Nothing here knows of the bus."""
