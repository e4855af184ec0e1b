"""Ordinary use of kernel subsystems, run beside a livepatch and compared with no livepatch."""
