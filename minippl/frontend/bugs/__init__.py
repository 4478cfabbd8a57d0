"""BUGS models: from their text and data to the typed tree of an equivalent Stan program."""
