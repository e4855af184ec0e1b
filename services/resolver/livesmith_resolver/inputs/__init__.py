"""Reads what the operator brings: lists of CVEs, scanners' reports, records, fixes and checks."""
