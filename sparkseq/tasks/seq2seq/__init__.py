"""The task `seq2seq`."""
