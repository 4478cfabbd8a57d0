"""Dense linear algebra: products, solves and decompositions, each with its derivative."""
