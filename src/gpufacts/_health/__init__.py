"""Passive health checks of what `_machine` has collected, and the comparison of peers."""
