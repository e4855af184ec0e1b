"""Which instructions of a compiled object show that a line of its source ran."""
