"""The checker, which judges any patch against the fix. It imports nothing from the proposers."""
