"""Tells people what needs them, by webhook, chat and mail."""
