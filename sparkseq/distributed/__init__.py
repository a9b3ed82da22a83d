"""How ranks work together: finding each other, choosing devices, summing tensors, and noticing a lost rank."""
