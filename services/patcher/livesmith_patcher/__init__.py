"""Sets a fix against the target's source, and makes each attempt's patch."""
