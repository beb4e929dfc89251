"""First-call time and peak memory of 10,000 policies on 100,000 scenarios of 100 steps."""

import resource

import jax
from common import once, show
from rivals import rollout as reference

import pacjax as pj

if __name__ == "__main__":
    model = pj.MDP.from_successors(*reference.random_model(25, 4, 2))
    policies = pj.policies.Tabular(reference.random_policies(10_000, 25, 4))
    rows = []
    for n in 16, 100_000:
        scenarios = pj.Scenarios(jax.random.key(0), n, 100)
        seconds = once(lambda scenarios=scenarios: pj.evaluate(model, policies, scenarios, progress=False))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append({"n": f"{n:,}", "first call, s": f"{seconds:.1f}", "process peak, MiB": f"{peak:.0f}"})
    show("memory", rows)
