"""Getting a machine and a target ready. Services only read what this makes."""
