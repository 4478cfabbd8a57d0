from support.command import minippl  # noqa: F401
