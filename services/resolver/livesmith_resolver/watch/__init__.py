"""Takes new CVE records to cases, and their successes to the first ring, by a policy."""
