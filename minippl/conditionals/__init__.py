"""Full conditionals, derived from the IR of the joint density, and the updates that draw from them."""
