"""The command line, and embedded mode."""
