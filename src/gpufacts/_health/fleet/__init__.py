"""Many machines at once: groups, the machines that stand out, and changes."""
