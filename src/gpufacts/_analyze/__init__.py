"""The functions that take any profile or trace, and so stand above both."""
