"""Loops whose rows are independent: identical rows are merged, and long loops are cut into chunks."""
