"""Proved intervals for measures. docs/proofs.md has the proofs."""

from pacjax._guarantees.measured.proof import Proof, as_return, horizon_for, proof_for, slack_premises
from pacjax._guarantees.measured.sampling import sample

__all__ = ["Proof", "as_return", "horizon_for", "proof_for", "sample", "slack_premises"]
