"""Which GPU an argument means, and the answers that need no more than that: info and mfu."""
