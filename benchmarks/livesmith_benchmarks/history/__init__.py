"""Replays the git history of the CVE records through the watch, and kills it meanwhile."""
