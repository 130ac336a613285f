"""One GPU, or several side by side, as text and JSON."""
