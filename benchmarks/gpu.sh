#!/usr/bin/env bash
# The whole GPU check: the tests, and then the benchmarks that have a peer or a large case there.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX finds no GPU.'" || exit 1
status=0
python -m pytest -q -m "" -n auto --dist load --tb=short || status=1
python benchmarks/evaluate.py --cases 0 2 4 10 --fresh 0 --scale 32 --rounds 2 || status=1
python benchmarks/simulators.py --headline || status=1
python benchmarks/verbs.py --headline || status=1
exit $status
