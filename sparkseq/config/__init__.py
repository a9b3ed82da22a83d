"""A job's config: its keys, how it is read, and the defaults that depend on the data."""
