"""Operators: the library function that each one calls, and how tightly it binds."""

INFIX = {
    "==": ("logical_eq", 3),
    "!=": ("logical_neq", 3),
    "<": ("logical_lt", 4),
    "<=": ("logical_lte", 4),
    ">": ("logical_gt", 4),
    ">=": ("logical_gte", 4),
    "+": ("add", 5),
    "-": ("subtract", 5),
    "*": ("multiply", 6),
    "/": ("divide", 6),
    "%": ("modulus", 6),
    ".*": ("elt_multiply", 6),
    "./": ("elt_divide", 6),
    "\\": ("mdivide_left", 7),
    "%/%": ("int_divide", 7),
    "^": ("pow", 9),
    ".^": ("elt_pow", 9),
}
PREFIX = {"-": "minus", "+": "plus", "!": "logical_negation"}
