"""A compiled model, and its native functions once they are bound to data."""
