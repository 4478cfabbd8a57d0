"""What importance, rejection, grid, smc and the evidence share: proposals, particles and weights."""
