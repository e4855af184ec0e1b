"""Whether changed code will run on a host that is already up, and whether tasks ever leave it."""
