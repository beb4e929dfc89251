"""`select`: racing a batch of policies. docs/selection.md has the proof."""
