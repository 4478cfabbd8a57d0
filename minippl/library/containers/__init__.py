"""Functions that measure, build, slice, sort and reduce arrays, vectors and matrices."""
