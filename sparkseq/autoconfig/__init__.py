"""A first config for a table, guessed from a sample of its rows."""
