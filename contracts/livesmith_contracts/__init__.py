"""Events, report schemas, subjects and the state machine. Nothing here does I/O."""
