from minippl.errors import ModelError
from minippl.syntax.lexer import Token


def diagnose(tokens: list[Token], position: int, states: list[int]) -> ModelError:
    return ModelError(f"unexpected '{tokens[position].text}'", tokens[position].span)
