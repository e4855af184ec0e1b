"""How code that reads or edits C says that it cannot."""


class Refused(Exception):
    """Why there is no rewrite, as a sentence for the report."""
