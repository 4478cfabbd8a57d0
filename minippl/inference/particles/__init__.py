"""Methods that weigh points: importance, rejection, grid, smc and the evidence."""
