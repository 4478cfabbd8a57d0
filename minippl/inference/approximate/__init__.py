"""Normal approximations of the posterior, corrected by importance resampling."""
