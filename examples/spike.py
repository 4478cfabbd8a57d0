"""A spike of width 0.0001 holds the posterior, in a square of side 2. The evidence is 1/4.

None of 20,000 uniform proposals lands in it, and `importance` warns. `smc` closes in by stages.
"""

import matplotlib.pyplot as plt
import numpy as np

import minippl

model = minippl.Model("""
data { vector[2] centre; real width; }
parameters { vector<lower=-1, upper=1>[2] x; }
model { centre ~ student_t(10, x, width); }
""")
CENTRE, WIDTH = np.array([0.3, -0.6]), 1e-4
posterior = model.condition({"centre": CENTRE, "width": WIDTH})

fits = {
    "uniform": posterior.sample("importance", proposal="uniform", proposals=20_000, seed=1),
    "smc": posterior.sample("smc", seed=1),
}
offsets = {name: (fit["x"].reshape(-1, 2) - CENTRE) / WIDTH for name, fit in fits.items()}
for name, fit in fits.items():
    print(f"{name}: log evidence {fit.log_evidence.estimate:.2f}  (exactly {np.log(1 / 4):.2f})")

figure, axes = plt.subplots(figsize=(5, 4.5), layout="constrained")
axes.plot(*offsets["smc"].T, ".", markersize=2, label="smc")
axes.plot(*np.unique(offsets["uniform"], axis=0).T, "x", label="uniform, resampled")
axes.set(xlabel="x[1], in widths from the centre", ylabel="x[2]", aspect="equal", adjustable="datalim")
axes.legend()
figure.savefig("spike.png")
