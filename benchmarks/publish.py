"""Run every benchmark, and rewrite the figures in README.md and docs/performance.md, and the chart."""

import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import captures
import peers
import scale
import speed
import startup
from cases import RACES
from tables import figure

from minippl.compiler.codegen import jit

ROOT = Path(__file__).resolve().parents[1]
COLOURS = {"stanli": "#2a6fb0", "JAGS": "#c4671a"}


def rewrite(page, **sections):
    """Replace what stands between `<!-- NAME -->` and `<!-- /NAME -->`."""
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        before, _, rest = text.partition(f"<!-- {name} -->")
        _, after = rest.split(f"<!-- /{name} -->")
        text = f"{before}<!-- {name} -->\n{content}\n<!-- /{name} -->{after}"
    page.write_text(text, encoding="utf-8")


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    banner = subprocess.run(["jags"], input="exit\n", capture_output=True, text=True).stdout
    jags, stanli = re.search(r"JAGS [\d.]+", banner)[0], importlib.metadata.version("stanli")
    return (
        f"Measured on {os.cpu_count()} cores of {processor[1] if processor else platform.machine()}, with "
        f"vectors of {jit.lanes()} reals, under Linux and Python {platform.python_version()},\n"
        f"beside stanli {stanli} and {jags}."
    )


def headline(races, seconds):
    lines = []
    for peer, results in races.items():
        least = min(results, key=lambda each: each.ratio)
        lines.append(
            f"- **{figure(speed.mean_ratio(results))} times** the effective draws per second of {peer}, as a "
            f"geometric mean over {len(results)} models. The least is {figure(least.ratio)} times."
        )
    whole = f"- **{figure(seconds['A new model'])} s** for a whole `minippl fit` of a new small model"
    return "\n".join([*lines, f"{whole}, compiling included."])


def example_output():
    """What the README's example prints."""
    files = [ROOT / "models" / f"change_point.{suffix}" for suffix in ("ppl", "json")]
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-u", "-m", "minippl", "fit", *files, "--seed", "1"]
        printed = subprocess.check_output(command, cwd=scratch, stderr=subprocess.STDOUT, text=True)
    return f"```text\n{printed}```"


def draw_chart(races, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    chart = Figure((8, 2.9), layout="constrained")
    ratios = [each.ratio for results in races.values() for each in results]
    for axis, (peer, results) in zip(chart.subplots(1, len(races)), races.items(), strict=True):
        ordered = sorted(results, key=lambda each: each.ratio)
        lengths = [each.ratio - 1 for each in ordered]
        bars = axis.barh([each.name for each in ordered], lengths, 0.65, left=1, color=COLOURS[peer])
        axis.bar_label(bars, [f"{figure(each.ratio)}×" for each in ordered], padding=3)
        axis.set(xscale="log", xlim=(min(1, 0.5 * min(ratios)), 2.5 * max(ratios)))
        axis.set_title(f"Against {peer}", loc="left", fontweight="bold", fontsize=10)
        axis.xaxis.set_major_formatter("{x:g}×")
        axis.tick_params(axis="y", length=0)
        axis.spines[["top", "right"]].set_visible(False)
    chart.supxlabel("minippl's effective draws per second, as a multiple of the peer's", fontsize=10)
    chart.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    if absent := RACES.keys() - peers.installed().keys():
        raise SystemExit(f"The published figures need {' and '.join(sorted(absent))}.")
    races, seconds = speed.measure(), startup.measure()
    sections = {
        "machine": machine(),
        "speed": speed.markdown(races),
        "startup": startup.markdown(seconds),
        "growth": scale.growth(),
        "captures": captures.growth(),
        "cores": scale.cores(),
    }
    print(*sections.values(), sep="\n\n")
    rewrite(ROOT / "docs/performance.md", **sections)
    rewrite(ROOT / "README.md", headline=headline(races, seconds), output=example_output())
    draw_chart(races, ROOT / "docs/speed.svg")


if __name__ == "__main__":
    main()
