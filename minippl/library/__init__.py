"""Built-in distributions, functions and transforms."""
