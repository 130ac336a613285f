"""A fleet as text, data or a page."""
