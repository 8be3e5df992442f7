"""The exception for invalid user input, and the checks that raise it."""

import difflib
from collections.abc import Collection


class UserError(ValueError):
    """Invalid input from the caller. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(kind: str, name: str, choices: Collection[str]) -> None:
    """Rejects a `name` that is not in `choices`, and suggests the closest matches."""
    if name in choices:
        return
    similarities = {
        match: difflib.SequenceMatcher(None, name.lower(), match).ratio()
        for match in difflib.get_close_matches(name.lower(), choices, n=3)
    }
    if similarities:
        top_score = next(iter(similarities.values()))
        matches = [f"'{match}'" for match, score in similarities.items() if score == top_score]
        hint = f"Did you mean {' or '.join(matches)}?"
    else:
        hint = f"Choose from: {', '.join(choices)}."
    raise UserError(f"Unknown {kind} '{name}'. {hint}")
