"""A whole history in a bounded form: running totals of all its events, and its latest moments.

`layout.py` says what is totalled, and `histories.py` reads the events into `totals.py` and `moments.py`. Both of those
can take in later events, which is how a state is carried. `summaries.py` turns totals into the model's features, and
`ranks.py` scales them.
"""
