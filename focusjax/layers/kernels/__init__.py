"""Faster forms of the layers' computations. Each is tested against its plain form."""
