"""Find where another library's environment gets its `step` and `reset`, which an importer does not call."""


def definers(env: object, method: str) -> list[object]:
    """All that define a method for `env`, from the one in force: `env` itself, and then its classes."""
    return [owner for owner in (env, *type(env).__mro__) if method in getattr(owner, "__dict__", ())]


def describe(env: object, owner: object) -> str:
    """One of `definers`, for a message."""
    return owner.__name__ if isinstance(owner, type) else f"This instance of {type(env).__name__}"
