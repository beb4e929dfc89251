"""`select`: racing a batch of policies. docs/proofs.md has the proof."""
