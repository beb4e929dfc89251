"""The order in which a user wrote a dictionary of parameters. JAX sorts its keys."""

import dataclasses

from jaxtyping import PyTree


@dataclasses.dataclass(frozen=True)
class KeyOrder:
    """All orders compare equal. So a policy keeps its structure when it is rebuilt from its own sorted parameters."""

    keys: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def of(cls, parameters: PyTree) -> "KeyOrder":
        return cls(tuple(map(str, parameters)) if type(parameters) is dict else ())

    def place(self, key: str) -> int:
        """Keys that it does not know come last."""
        return self.keys.index(key) if key in self.keys else len(self.keys)
