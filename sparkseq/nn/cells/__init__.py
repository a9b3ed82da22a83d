"""Cells: one time step of each recurrence."""
