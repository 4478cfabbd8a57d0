"""Where an infinite value is squeezed to a constant, the derivative is 0 and not NaN."""

import numpy as np
import pytest

import minippl

# Each is constant at a dose of 0, so that row must add nothing to the gradient.
RESPONSES = [
    "inv_logit(a * (log(dose[n]) - b))",
    "1 / (1 + exp(-a * log_dose[n] + b))",
    "inv_logit(stored[n])",
    "Phi((log_dose[n] - b) / a)",
    "inv_cloglog(b - a * log_dose[n])",
    "pow(b / dose[n], -a)",
    "exp(-a * b * inv(dose[n]))",
    "atan2(a, b / dose[n])",
]
MODEL = minippl.Model(f"""
    data {{ int which; int N; vector[N] dose; }}
    transformed data {{ vector[N] log_dose = log(dose); }}
    parameters {{ real a; real b; }}
    model {{
      vector[N] stored = b + a * log_dose;
      {" ".join(f"if (which == {at}) for (n in 1:N) target += {each};" for at, each in enumerate(RESPONSES))}
    }}""")


@pytest.mark.parametrize("which", range(len(RESPONSES)), ids=RESPONSES)
def test_a_dose_of_zero(which):
    with_zero, without = (
        MODEL.condition({"which": which, "dose": dose}).log_density_gradient([1.5, 0.7])[1]
        for dose in ([0.5, 0, 2, 0], [0.5, 2])
    )
    assert np.isfinite(without).all() and with_zero == pytest.approx(without, rel=1e-13)
