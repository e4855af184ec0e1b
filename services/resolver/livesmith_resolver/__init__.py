"""Turns a CVE id into its records and its original patch."""
