"""Layers: a cell run over time, the containers of such layers, and the modules that go around them."""
