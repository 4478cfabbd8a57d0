"""The mean of S independent draws has 1/S of their variance: a line of slope -1 on logarithmic axes."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import minippl

model = minippl.Model("""
parameters { real<lower=0, upper=1> theta; }
model { theta ~ beta(2, 2); 7 ~ binomial(10, theta); }
""")
posterior = model.condition()

REPEATS = 200
sizes = np.array([10, 30, 100, 300, 1000, 3000])
# Rejection sampling gives independent draws, so each chain is one repeat of the experiment.
fits = [posterior.sample("rejection", chains=REPEATS, draws=S, proposal="prior", seed=S) for S in sizes]
variances = np.array([fit["theta"].mean(axis=1).var(ddof=1) for fit in fits])
slope = np.polyfit(np.log(sizes), np.log(variances), 1)[0]
print(f"slope {slope:.2f}")

figure, axes = plt.subplots(figsize=(5, 3.5), layout="constrained")
axes.loglog(sizes, variances, "o", label=f"over {REPEATS} repeats")
axes.loglog(sizes, stats.beta.var(9, 5) / sizes, "k", label="posterior variance / S")
axes.set(xlabel="draws, S", ylabel="variance of the estimated mean")
axes.legend()
figure.savefig("monte_carlo_error.png")
