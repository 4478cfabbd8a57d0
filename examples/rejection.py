"""Rejection sampling of N(0, I) under a normal envelope with standard deviation sigma.

In D dimensions the least constant is sigma^D, so the acceptance rate is sigma^-D.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import minippl

model = minippl.Model("""
data { int D; }
parameters { vector[D] x; }
model { x ~ std_normal(); }
""")

DRAWS = 1000
dimensions, rates = np.array([1, 2, 5, 10, 15]), {}
for sigma in (1.1, 1.4):
    for D in dimensions:
        envelope = stats.multivariate_normal(np.zeros(D), sigma**2)
        posterior = model.condition({"D": D})
        fit = posterior.sample(
            "rejection", chains=1, draws=DRAWS, proposal=envelope, constant=sigma**D, seed=D
        )
        rates[sigma, D] = fit.diagnostics["acceptance_rate"]
        print(f"sigma {sigma}, D {D:2}: accepted {rates[sigma, D]:.4f}  (exactly {sigma**-D:.4f})")

figure, axes = plt.subplots(figsize=(5, 3.5), layout="constrained")
for sigma in (1.1, 1.4):
    [line] = axes.semilogy(dimensions, sigma**-dimensions, label=f"${sigma}^{{-D}}$")
    axes.plot(dimensions, [rates[sigma, D] for D in dimensions], "o", color=line.get_color())
axes.set(xlabel="dimensions, D", ylabel="acceptance rate", xticks=dimensions)
axes.legend()
figure.savefig("rejection.png")
