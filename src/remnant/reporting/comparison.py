"""A comparison's files: its record, its page, and its table for spreadsheets and papers."""

from pathlib import Path

from remnant.core.files import as_json, write_atomically
from remnant.core.results.comparison import COMPARISON_VERSION, Comparison
from remnant.core.results.storage import read_versioned
from remnant.reporting.exports import EXPORTS
from remnant.reporting.folders import PAGE_FILE, claim_folder

COMPARISON_FILE = "comparison.json"


def prepare_comparison_folder(folder: Path) -> None:
    claim_folder(folder, COMPARISON_FILE, b'"columns"', [f"comparison.{ending}" for ending in EXPORTS])


def load_comparison(folder: Path) -> Comparison:
    return read_versioned(folder / COMPARISON_FILE, Comparison, "version", COMPARISON_VERSION, "report")


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    from markupsafe import Markup

    from remnant.reporting.comparison_plots import scatter
    from remnant.reporting.html import fill

    write_atomically(folder / COMPARISON_FILE, as_json(comparison.model_dump(mode="json"), indent=1))
    for ending, export in EXPORTS.items():
        write_atomically(folder / f"comparison.{ending}", export(comparison))
    small = len(comparison.plots) > 4
    plots = [(plot.title, Markup(scatter(plot, small=small))) for plot in comparison.plots]
    write_atomically(folder / PAGE_FILE, fill("comparison.html", comparison=comparison, plots=plots, small=small))
    return folder / PAGE_FILE
