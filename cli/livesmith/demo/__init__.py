"""The demo's CVEs, what should become of them, and their functional check."""
