"""Says why an attempt failed, and decides what becomes of its case."""
