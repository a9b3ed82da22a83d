"""Rows as series with a regular frequency: how it is found, and each row's period."""
