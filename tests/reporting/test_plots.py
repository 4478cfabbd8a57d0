"""These run under whichever line of ArviZ is installed."""

import io
import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib import image, pyplot
from support.fits import fit_of, importance_fit, varied_fit

from minippl.errors import OptionError
from minippl.reporting.plots import CHECKS, KINDS, plot, render, save_plot
from minippl.reporting.report import write_report
from minippl.results import arviz_lines


def texts(fit, kind, variables=None):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        return " ".join(re.findall(r">([^<>]+)</text>", render(fit, kind, "svg", variables).decode()))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in CHECKS])
def test_each_plot_is_a_picture(kind, tmp_path):
    save_plot(varied_fit(), kind, tmp_path / "plot.png", ["alpha[2]", "k"])
    pixels = image.imread(tmp_path / "plot.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.1).mean() > 0.001  # some colour, not only axes
    assert not pyplot.get_fignums()


def test_arviz_plots_a_saved_fit_by_itself(tmp_path):
    arviz, picture = arviz_lines.import_arviz(), io.BytesIO()
    varied_fit(labels={"J": ["a", "b", "c"]}).save(tmp_path / "fit.nc")
    arviz.plot_trace(arviz.from_netcdf(str(tmp_path / "fit.nc")), var_names=["alpha", "y"])
    pyplot.savefig(picture, format="png")
    pyplot.close("all")
    assert picture.getvalue().startswith(b"\x89PNG")


def test_formats(tmp_path):
    save_plot(varied_fit(), "energy", tmp_path / "plot.PDF")
    assert (tmp_path / "plot.PDF").read_bytes().startswith(b"%PDF")
    with pytest.raises(OptionError, match=r"\.png, \.svg or \.pdf"):
        save_plot(varied_fit(), "energy", tmp_path / "plot.gif")


def test_labels_stay_text():
    assert "alpha[$a_b^$ &lt;i&gt;]" in texts(varied_fit(), "forest", ["alpha"])


def test_a_large_fit_shows_a_few_elements_and_the_worst():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 100, 1000))
    x[0, :, 776] += 5
    fit = fit_of(x=x, z=rng.integers(1, 3, (2, 100, 500)), sigma=rng.gamma(2, size=(2, 100)))
    shown = texts(fit, "autocorr")
    assert all(text in shown for text in ("x[777]", "sigma", "12 of 1,501")) and "z[" not in shown


@pytest.mark.parametrize("kind", ["trace", "posterior", "pair", "rank", "autocorr", "forest"])
def test_a_failed_fit_can_be_plotted(kind):
    rng = np.random.default_rng(1)
    stuck = rng.normal(size=(2, 120))
    stuck[0] = 0.5
    fit = fit_of(
        stuck=stuck,
        vast=np.exp(rng.uniform(400, 709, (2, 120))),
        k=np.array([[1], [2]]).repeat(120, axis=1),
        nan=np.full((2, 120), np.nan),
    )
    shown = texts(fit, kind, list(fit))
    assert all(text in shown for text in ("stuck", "vast", "not finite: nan"))


def test_plots_that_do_not_apply_say_why():
    weighted = importance_fit(np.random.default_rng(0))
    reasons = {
        "trace": "not a Markov chain",
        "energy": "only NUTS",
        "pair": "two elements",
        "pie": "the kinds",
    }
    for kind, reason in reasons.items():
        with pytest.raises(OptionError, match=reason):
            render(weighted, kind, "png")
    with pytest.raises(OptionError, match=r"no element `alpha\[4\]`"):
        render(varied_fit(), "trace", "png", ["alpha[4]"])


def test_a_forest_shows_every_group_and_its_quantiles():
    x = np.random.default_rng(3).normal(size=(2, 50, 85))
    figure = plot(fit_of(x=x), "forest")
    pyplot.close(figure)
    names = [each.get_text() for axis in figure.axes for each in axis.get_yticklabels()]
    assert names == [f"x[{at}]" for at in range(1, 86)]
    ends = np.concatenate([axis.collections[0].get_segments() for axis in figure.axes])[..., 0]
    np.testing.assert_allclose(ends.T, np.quantile(x, [0.05, 0.95], (0, 1)))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_escaped(tmp_path):
    fit = varied_fit(data={name: d._replace(outcome=False) for name, d in varied_fit()._record.data.items()})
    write_report(fit, tmp_path / "report.html", "<svg></svg>", "mu | rest ~ <u>", ["mu", "k"])
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "svg" in page.tags and not page.tags & {"script", "b", "i", "u", "note"}
    assert len(page.sources) == 5 and all(s.startswith("data:image/png") for s in page.sources)
    for text in (fit._record.source, "mu | rest ~ <u>", "alpha[$a_b^$ <i>]", *fit.warnings):
        assert text in page.text
