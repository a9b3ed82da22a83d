"""Running the ranks as a barrier stage."""
