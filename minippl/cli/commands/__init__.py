"""The commands. Each is the module of its name, with `add_arguments(parser)` and `run(arguments)`.

One that needs to may also have `parse(parser, argv)`.
"""

COMMANDS = {
    "fit": "Sample from the posterior, print a summary and save the fit.",
    "check": "Check a model and its data, without sampling.",
    "explain": "Print each unknown's full conditional, and the update that it gets.",
    "optimize": "Find the posterior mode, or the maximum likelihood estimate.",
    "summary": "Print the summary of a saved fit.",
    "plot": "Plot a saved fit, or write a report on it.",
    "simulate": "Draw parameters from the prior, and outcomes given them.",
    "predict": "Draw outcomes for new inputs, from a saved fit.",
    "compare": "Compare saved fits by leave-one-out cross-validation.",
    "calibrate": "Check a method on a model, by fitting simulated data.",
    "example": "List the example models, or copy one out with its data.",
}
