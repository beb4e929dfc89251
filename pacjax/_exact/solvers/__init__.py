"""One solver for each objective. Each takes a `Task`, and gives a `Solution`."""
