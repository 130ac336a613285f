"""Traces: what the CPU launched and the GPU ran, reduced to operators with their work."""
