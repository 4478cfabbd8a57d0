"""From a model's text to the typed tree."""
