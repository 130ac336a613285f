"""`gpufacts.record`, which profiles a few steps of a loop and saves their trace."""
