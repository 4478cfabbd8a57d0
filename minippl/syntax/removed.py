from minippl.errors import ModelError, Span


def find(span: Span) -> ModelError | None:
    return None


def error(message: str, span: Span) -> ModelError:
    return ModelError(message, span)
