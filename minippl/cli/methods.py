"""Offers each back-end's own options as flags. Finding them is slow, so it is done only on demand."""

from __future__ import annotations

import argparse
from contextlib import suppress


def parse_with_method_options(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """The values of a method's options stay text, for the back-end that runs to convert."""
    if not {"-h", "--help"} & set(argv):
        arguments, unknown = parser.parse_known_intermixed_args(argv)
        if not unknown:
            return arguments
    _add_method_options(parser)
    return parser.parse_intermixed_args(argv)


def _add_method_options(parser: argparse.ArgumentParser) -> None:
    from minippl.inference.registry import all_backends

    backends = all_backends()
    meanings: dict[str, dict[str, list[str]]] = {}  # for each option, the methods that share each description
    switches = set()
    for method, backend in backends.items():
        for option in backend.options:
            has_default = option.default is not None and option.type is not bool
            text = option.help.rstrip(".") + f" (default: {option.default})" * has_default
            meanings.setdefault(option.name, {}).setdefault(text, []).append(method)
            if option.type is bool:
                switches.add(option.name)
    group = parser.add_argument_group("methods and their options", f"auto, {', '.join(backends)}")
    for name, texts in meanings.items():
        flag = f"--{name.replace('_', '-')}"
        text = "; ".join(f"[{', '.join(methods)}] {text}" for text, methods in texts.items()).replace(
            "%", "%%"
        )
        with suppress(argparse.ArgumentError):  # a plug-in cannot take over one of the command's own flags
            if name in switches:
                group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
            else:
                group.add_argument(flag, metavar="VALUE", help=text)
