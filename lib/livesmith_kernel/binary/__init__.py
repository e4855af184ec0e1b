"""Readers of what the compiler made: ELF, DWARF and gcc's dumps."""
