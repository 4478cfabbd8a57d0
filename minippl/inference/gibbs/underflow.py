"""Exact draws that round to a bound, and so bias the unknowns that govern them."""

from __future__ import annotations

from minippl.conditionals.plan import plan_for, priors_of, terms_of
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime.bound import Bound


def underflows(model: Bound, record: Record) -> list[str]:
    """A warning if exact draws were often too near a bound for a double, and another unknown needed them."""
    plan, found = plan_for(model), []
    for name, update in plan.items():
        if update.family is None or update.family.support[0] != 0 or name not in record.variables:
            continue
        draws, priors = record.variables[name].draws, priors_of(model, name)
        shapes = [each for each in plan if plan[each].kind == "slice" and priors & terms_of(model, each)]
        if shapes and draws.size:
            near_one = (draws > 1 - 3e-16) & (update.family.support[1] == 1 and len(update.shape) == 1)
            is_extreme = (draws < 1e-299) | (draws > 1e299) | near_one
            if (share := is_extreme.mean()) > 0.002:
                found.append(
                    f"{share:.1%} of the draws of {name} were nearer to a bound than a double can hold, "
                    f"which biases {listed(shapes)}. Use a prior that stays further from 0, or "
                    f"integrate {name} out (as neg_binomial, beta_binomial and dirichlet_multinomial do)."
                )
    return found
