"""Seven heads in ten tosses, under a beta(2, 2) prior.

The MLE is 7/10 and the mode is 8/12. The posterior is beta(9, 5), so the next toss is heads with chance 9/14.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import minippl

model = minippl.Model("""
data { int tosses; int heads; }
parameters { real<lower=0, upper=1> theta; }
model { theta ~ beta(2, 2); heads ~ binomial(tosses, theta); }
""")
posterior = model.condition({"tosses": 10, "heads": 7})

mle = posterior.optimize(mle=True).estimate["theta"]
mode = posterior.optimize().estimate["theta"]
fit = posterior.sample("gibbs", draws=5000, seed=1)
next_toss = fit.predict({"tosses": 1}, seed=1).expectation(lambda draw: draw["heads"])
next_ten = fit.predict({"tosses": 10}, seed=1)["heads"].ravel()

print(f"MLE        {mle:.3f}  (exactly {7 / 10:.3f})")
print(f"mode       {mode:.3f}  (exactly {8 / 12:.3f})")
print(f"next toss  {next_toss.estimate:.3f}  (exactly {9 / 14:.3f})")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
theta, heads = np.linspace(0, 1, 200), np.arange(11)
left.hist(fit["theta"].ravel(), 50, density=True, color="lightsteelblue", label="draws")
left.plot(theta, stats.beta.pdf(theta, 9, 5), "k", label="beta(9, 5)")
left.axvline(mle, color="C1", label="MLE")
left.axvline(mode, color="C2", label="mode")
left.set(xlabel="theta", ylabel="posterior density")
left.legend()
right.bar(heads, np.bincount(next_ten, minlength=11) / len(next_ten), color="lightsteelblue", label="draws")
right.plot(heads, stats.betabinom.pmf(heads, 10, 9, 5), "ko", label="beta-binomial")
right.set(xlabel="heads in ten more tosses", ylabel="predictive probability")
right.legend()
figure.savefig("coin.png")
