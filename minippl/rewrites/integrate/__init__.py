"""Integrating out conjugate unknowns, and drawing them back (arXiv 2302.00564).

Nothing here is compiled for a model. Once the factor graph has proved the form of a conditional, a few
gradients of the whole density give its parameters. The marginal's gradient is the conditional mean of the
whole gradient (Fisher's identity), which a few well-placed points give exactly.
"""
