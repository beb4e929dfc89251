"""Write alpha vectors as pomdp-solve does."""

from pathlib import Path

import numpy as np

from pacjax._io.write_model import write_lines
from pacjax.policies._belief import AlphaVectors


def write(policy: object, path: Path) -> None:
    if not isinstance(policy, AlphaVectors):
        raise TypeError(
            f"A .alpha file holds AlphaVectors, not a {type(policy).__name__}. It cannot count steps, as plans for "
            "a time limit do. Use .npz."
        )
    if policy.batch_shape:
        raise ValueError(f"A .alpha file holds one policy, not a batch of shape {policy.batch_shape}. Use .npz.")
    vectors = np.asarray(policy.vectors)
    if not np.isfinite(vectors).all():
        raise ValueError("A .alpha file cannot express a vector that applies only to some states. Use .npz.")
    # NumPy prints the shortest digits that identify each number.
    records = zip(np.asarray(policy.actions), vectors, strict=True)
    write_lines((f"{action}\n{' '.join(map(str, vector))}\n" for action, vector in records), path)
