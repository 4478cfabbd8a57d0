"""Variable elimination: summing discrete unknowns out of the density, and drawing them back exactly.

When data are bound, the terms are cut into `fragments`, whose instances are `recording`s of integers.
`tabulation` lists each at every value of the ints that it reads, `potentials` narrows and merges those
tables, and `schedule` orders the sums. For each point, `marginal` evaluates the distinct rows of the tables
and `contraction` follows the schedule.
"""
