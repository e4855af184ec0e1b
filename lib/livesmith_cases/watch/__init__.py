"""The watch on the CVE records, as the log has it, and what a person can ask of it."""
