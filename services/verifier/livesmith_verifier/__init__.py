"""Loads a module into the target kernel in a VM, and reports what happened."""
