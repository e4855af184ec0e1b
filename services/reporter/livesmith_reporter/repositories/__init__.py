"""The signed apt and dnf repositories, which follow from the rings in the log."""
