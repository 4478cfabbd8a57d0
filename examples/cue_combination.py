"""Where did a sound come from, when a flash was seen too? The observer infers whether they had one source.

If they are near, sight captures the sound: with one source, it gets 16/17 of the two cues' weight.
If they are far apart, the observer treats them as two events, and the pull fades.
"""

import matplotlib.pyplot as plt
import numpy as np

import minippl

model = minippl.Model("""
data { real seen; real heard; }
parameters { int<lower=0, upper=1> common; real flash; real other; }
transformed parameters { real sound = common ? flash : other; }
model {
  common ~ bernoulli(0.5);
  flash ~ normal(0, 15);
  other ~ normal(0, 15);
  seen ~ normal(flash, 2);
  heard ~ normal(sound, 8);
}
""")

flashes = np.arange(0, 41, 5)  # in degrees; the sound is always heard straight ahead
summaries = [
    model.condition({"seen": seen, "heard": 0}).sample("importance", seed=1).summary() for seen in flashes
]
common, sound = ([each[name]["mean"] for each in summaries] for name in ("common", "sound"))
for row in zip(flashes, common, sound, strict=True):
    print("flash at {:2}: one source with chance {:.2f}, sound placed at {:4.1f}".format(*row))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.plot(flashes, common, "o-")
left.set(xlabel="flash seen at (degrees)", ylabel="chance of one source", ylim=(0, 1))
right.plot(flashes, sound, "o-")
right.set(xlabel="flash seen at (degrees)", ylabel="sound placed at (degrees)")
figure.savefig("cue_combination.png")
