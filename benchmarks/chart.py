"""The README's chart."""

from collections.abc import Mapping, Sequence

from benchmarks.harness import ROOT

PATH = ROOT / "docs" / "disk-hits.svg"
_LABELS = {"softmax": "Softmax", "rmsnorm": "RMSNorm", "gemm": "GEMM"}


def draw(seconds: Mapping[str, Sequence[float]]) -> None:
    """Draw each kernel's time for a disk hit: QuACK's, then ours."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes, rows = figure.subplots(), range(len(seconds))
    theirs, ours = ([each * 1000 for each in side] for side in zip(*seconds.values(), strict=True))
    bars = axes.barh([row - 0.2 for row in rows], theirs, 0.38, color="#9aa3ad", label="QuACK's cache")
    axes.bar_label(bars, [f"{each:.2f}" for each in theirs], padding=4)
    bars = axes.barh([row + 0.2 for row in rows], ours, 0.38, color="#1f6feb", label="artifactdb")
    axes.bar_label(bars, [f"{b:.2f} ({a / b:.1f} times as fast)" for a, b in zip(theirs, ours, strict=True)], padding=4)
    axes.set_yticks(rows, [_LABELS[name] for name in seconds])
    axes.set(xlim=(0, max(theirs) * 1.1), xlabel="Milliseconds to load a kernel from disk (median; lower is better)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "artifactdb"}):
        figure.savefig(PATH, metadata={"Date": None, "Creator": None})
    print(f"Drew {PATH.relative_to(ROOT)}.")
