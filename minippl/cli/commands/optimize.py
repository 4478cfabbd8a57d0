"""`minippl optimize MODEL DATA [--mle]`."""

from __future__ import annotations

import argparse
from pathlib import Path

from minippl.cli.arguments import add_json, add_model_and_data, at_least, load_posterior
from minippl.cli.output import print_json, warn

_FIELDS = ("estimate", "se", "log_density", "converged", "boundary", "infinite", "warnings")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--mle", action="store_true", help="maximise the likelihood, without the prior")
    parser.add_argument("--init", type=Path, help="a file of values: climb from these alone")
    parser.add_argument("--seed", type=at_least(0), default=0, help="chooses the starts (default: 0)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    optimum = load_posterior(arguments).optimize(arguments.mle, seed=arguments.seed, init=arguments.init)
    if arguments.json:
        print_json({name: getattr(optimum, name) for name in _FIELDS})
    else:
        title, height = (
            ("Maximum likelihood", "likelihood") if arguments.mle else ("Posterior mode", "density")
        )
        verdict = "" if optimum.converged else " (not converged)"
        print(f"{title}{verdict}\n\n{optimum}\n\nlog {height} {optimum.log_density:.6g}")
    warn(optimum.warnings)
