"""Moving location-scale effects between their centred and non-centred forms (arXiv 1906.03028)."""
