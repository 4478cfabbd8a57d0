"""Every call that reads data takes `encoding` and `array_order`."""

import numpy as np
import pytest

import minippl

MODEL = """
data { int J; array[2] int<lower=1, upper=J> g; matrix[2, 2] X; vector[2] y; }
parameters { vector[J] a; }
model { a ~ normal(0, 1); y ~ normal(X * a[g], 1); }
generated quantities { real corner = X[1, 2]; }
"""
DUMP = 'g <- c("Łódź", "Plzeň")\nX <- structure(c(1, 2, 3, 4), .Dim = c(2, 2))\ny <- c(0.5, 1.5)\n'
READING = {"encoding": "cp1250", "array_order": "rows"}


def test_the_options_reach_the_files(tmp_path):
    (path := tmp_path / "data.R").write_text(DUMP, encoding="cp1250")
    model, quick = minippl.Model(MODEL), {"draws": 20, "seed": 1}
    fit = minippl.fit(model, path, progress=False, **quick, **READING)
    for found in (
        fit,
        model.simulate(path, **quick, **READING),
        fit.predict([path], **READING),
        model.generate_quantities(fit, path, **READING),
    ):
        assert np.all(found["corner"] == 2) and set(found._record.labels["J"]) == {"Łódź", "Plzeň"}
    with pytest.raises(minippl.DataError, match="not text in the encoding utf-8"):
        model.calibrate(path, encoding="utf-8")
