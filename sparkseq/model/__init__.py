"""Inputs, encoder and heads as one torch module; saving it, loading it, and starting from it."""
