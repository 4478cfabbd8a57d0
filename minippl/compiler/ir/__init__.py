"""The intermediate representation, and the two ways to build it: staged Python and kernels."""
