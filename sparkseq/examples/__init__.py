"""From a table's rows to sequences: which columns are read, and how rows are grouped, ordered, cut and split."""
