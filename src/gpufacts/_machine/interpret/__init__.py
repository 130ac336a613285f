"""Interprets raw replies, with the catalogue, as Gpu records and problems."""
