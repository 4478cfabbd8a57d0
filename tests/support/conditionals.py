"""Comparing every conditional of a model with its joint density, by each route that a sweep takes."""

import numpy as np
from numpy.testing import assert_allclose

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure
from minippl.conditionals import statistics
from minippl.conditionals.collapsed import CollapsedSweep
from minippl.conditionals.groups import groups_for
from minippl.conditionals.plan import graph_for, has_one_range, plan_for
from minippl.conditionals.scores import MANY_CHANGED, ONE_CHANGED, scores
from minippl.conditionals.sweep import Sweep, sweep_once
from minippl.conditionals.updates.block import gather_block
from minippl.errors import DataError
from minippl.graph.dependence import dependence
from minippl.lowering import entries
from minippl.runtime import points

call_step = native(lambda *arguments: call_closure(*arguments))


def element_name(model, update, unit):
    part = update.part
    if part.is_missing:
        index = np.unravel_index(
            model.missing_elements[part.name][0][unit], model.dataset.values[part.name].shape
        )
    else:
        index = np.unravel_index(unit, part.shape[: len(part.shape) + 1 - len(update.shape)])
    return part.name + "".join(f"[{i + 1}]" for i in index)


class Comparison:
    def __init__(self, posterior, seed):
        self.posterior, self.model, self.rng = posterior, posterior.native, np.random.default_rng(seed)
        self.workspace, self.plan = Workspace(seed), plan_for(self.model)

    def random_point(self):
        """Within the declared types and ranges, though perhaps of no density."""
        lower = np.max([self.model.discrete_lower], axis=0, initial=-3)
        upper = np.minimum(self.model.discrete_upper, lower + 8)
        for update in self.plan.values():
            if update.part.is_discrete:
                upper[update.part.values] = np.minimum(upper[update.part.values], update.upper)
                lower[update.part.values] = np.maximum(lower[update.part.values], update.lower)
        z = self.rng.integers(lower, upper + 1)
        try:
            return points.constrain(self.model, self.rng.normal(0, 0.8, self.model.dim), z), z
        except DataError:
            return self.random_point()

    def call(self, closure, point, *arguments):
        result = closure(self.workspace, *point, *arguments)
        self.model.raise_if_fatal(self.workspace)
        return result

    def joint(self, point):
        return self.call(self.model.closure(entries.joint), point)

    def possible_point(self):
        return next((each for _ in range(300) if np.isfinite(self.joint(each := self.random_point()))), None)

    def values(self, update, point):
        return point[update.part.is_discrete][update.part.values].reshape(update.shape)

    def changed(self, update, point, units, values):
        point = tuple(each.copy() for each in point)
        self.values(update, point)[units] = values[units]
        return point

    def scored(self, update, point, mode, candidate, *options):
        out = np.zeros(update.shape[0])
        closure = self.model.closure(scores, update.part.name, *options)
        shared = self.call(closure, point, out, mode, int(candidate))
        return np.where(out < np.inf, out, -np.inf), shared

    def check(self, point):
        for update in self.plan.values():
            other = self.values(update, self.random_point())
            units = range(update.shape[0])
            moved = [self.changed(update, point, unit, other) for unit in units]
            wanted = np.array([self.joint(each) for each in moved]) - self.joint(point)
            self.check_public(update, point, other, wanted)
            for unit in units:
                after, before = (
                    sum(self.scored(update, each, ONE_CHANGED, unit)) for each in (moved[unit], point)
                )
                self.agree(update, "scores", after[unit] - before[unit], wanted[unit])
            for colour in np.unique(update.colours):
                self.check_colour(update, point, np.flatnonzero(update.colours == colour), other, wanted)
            if update.block[:1] == (update.part.name,):
                self.check_block(update, point)
        for group in groups_for(self.model):
            for name in group.governors:
                self.check_collapsed(group, self.plan[name], point)

    def agree(self, update, route, found, wanted, tolerance=1e-7):
        message = f"{route} of {update.part.name} ({update.kind}, {update.family})"
        assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, err_msg=message)

    def check_public(self, update, point, other, wanted):
        values = points.named(self.model, *point)
        for unit, present in enumerate(self.values(update, point)):
            found = self.posterior.conditional(element_name(self.model, update, unit), values)
            self.agree(update, "logpdf", found.logpdf(other[unit]) - found.logpdf(present), wanted[unit])

    def check_colour(self, update, point, units, other, wanted):
        """All the units of a colour at once must give what each gives alone."""
        if update.kind == "exact" and len(update.shape) == 1:
            together = self.gathered(update, point, units)
            for unit in units:
                self.agree(
                    update, "statistics", together[:, unit], self.gathered(update, point, [unit])[:, unit]
                )
        if len(units) < 2 or update.kind in ("exact", "block"):
            return
        before = self.scored(update, point, MANY_CHANGED, units[0])[0]
        after, shared = self.scored(
            update, self.changed(update, point, units, other), MANY_CHANGED, units[-1]
        )
        if shared > -np.inf:  # or else the sweep takes one at a time
            self.agree(update, "colour", (after - before)[units], wanted[units])
        if (
            update.kind == "enumeration"
            and dependence(graph_for(self.model), update.part.name).is_independent
            and has_one_range(update)
        ):
            for unit in units:
                pair = (int(each[unit]) for each in (other, self.values(update, point)))
                (after, one), (before, two) = (
                    self.scored(update, point, MANY_CHANGED, each, True) for each in pair
                )
                if one + two > -np.inf:
                    self.agree(update, "uniform scores", after[unit] - before[unit], wanted[unit])

    def gathered(self, update, point, units):
        sums, direction = np.zeros((4, update.shape[0])), np.zeros(len(point[0]))
        sums[2:], direction[update.part.values][units] = [update.lower, update.upper], 1
        closure = self.model.closure(statistics.element_statistics, update.part.name)
        assert self.call(closure, point, sums, direction, int(units[0])) == 0
        return sums

    def check_block(self, update, point):
        arguments = Sweep(self.model, [], *point, 0).block_arguments(update.block)
        places = arguments[3]
        precision, pull = np.zeros((len(places),) * 2), np.zeros(len(places))
        native(gather_block)(self.workspace, *arguments, precision, pull)
        precision += np.tril(precision, -1).T
        step, x = self.rng.normal(size=len(places)), point[0].copy()
        x[places] += step
        wanted = self.joint((x, point[1])) - self.joint(point)
        self.agree(update, "block", pull @ step - step @ precision @ step / 2, wanted)

    def integrated(self, point, places):
        """The log of the joint's integral over some places, in which its log is quadratic."""

        def at(step):
            x = point[0].copy()
            x[places] += step
            return self.joint((x, point[1]))

        steps, here = np.eye(len(places)), self.joint(point)
        if here == -np.inf:
            return here
        ahead = np.array([at(each) for each in steps])
        precision = ahead + ahead[:, None] - here - np.array([[at(a + b) for a in steps] for b in steps])
        pull = ahead - here + np.diag(precision) / 2
        return here + pull @ np.linalg.solve(precision, pull) / 2 - np.linalg.slogdet(precision)[1] / 2

    def check_collapsed(self, group, update, point):
        sweep = CollapsedSweep(self.model, *point, 0)
        system, unit = sweep.system(group), int(self.rng.integers(update.shape[0]))
        score, found = sweep.collapsed_score(system, update.part.name), []
        both = self.changed(update, point, unit, self.values(update, self.random_point())), point
        for each in both:
            out = np.zeros(update.shape[0])
            found.append(call_step(self.workspace, score.address, *each, out, ONE_CHANGED, unit) + out[unit])
        wanted = np.subtract(*(self.integrated(each, system.places) for each in both))
        self.agree(update, "collapsed scores", np.subtract(*found), wanted, tolerance=1e-5)

    def check_sweeps(self, point, count=20):
        """They keep to the support."""
        sweep = CollapsedSweep(self.model, *point, count // 2)
        sweep.is_slow[:] = 1
        sweep.add_steps()
        for _ in range(count):
            native(sweep_once)(self.workspace, sweep.steps)
            self.model.raise_if_fatal(self.workspace)
            sweep.raise_if_failed()
            assert np.isfinite(self.joint(point))


def compare_with_joint(posterior, seed=0, repeats=3):
    """Returns the plan, or None if no point of positive density was found."""
    comparison = Comparison(posterior, seed)
    for _ in range(repeats):
        if (point := comparison.possible_point()) is None:
            return None
        comparison.check(point)
    comparison.check_sweeps(point)
    return comparison.plan
