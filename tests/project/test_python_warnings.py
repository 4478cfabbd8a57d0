"""A user of Python is warned without having to ask."""

import minippl

TWO_MODES = "parameters { real x; } model { target += log_sum_exp(-square(x - 9), -square(x + 9)); }"


def test_warnings_are_printed_unless_progress_is_off(capsys):
    model = minippl.Model(TWO_MODES)
    fit = minippl.fit(model, draws=20, seed=1)
    assert fit.warnings
    assert capsys.readouterr().err.endswith("".join(f"warning: {each}\n" for each in fit.warnings))
    minippl.fit(model, draws=20, seed=1, progress=False)
    assert capsys.readouterr().err == ""
