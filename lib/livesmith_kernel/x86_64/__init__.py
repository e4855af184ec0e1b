"""What is particular to x86-64: its names, its machine code, objtool, and branch tracking."""
