"""Full conditionals written out in the model's own names, for `minippl explain`."""
