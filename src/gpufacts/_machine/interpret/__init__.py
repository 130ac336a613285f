"""Interprets raw replies, with the catalog, as Gpu records and problems."""
