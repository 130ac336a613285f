"""The FLOPs and the least traffic of an operator, from its arguments."""
