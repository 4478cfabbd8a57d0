"""The factor graph: what a model's terms are, and what each depends on."""
