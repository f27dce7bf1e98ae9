"""The command that shows what polytask does."""

from __future__ import annotations

from pathlib import Path

from polytask.cli.output import make_folder
from polytask.report.text import aligned, paragraphs


def demo(*, out: Path = Path("polytask-demo")) -> None:
    """Predict life expectancy in new countries from three rows each. Works offline.

    Args:
        out: The folder for the plot, the report and a copy of the table.
    """
    make_folder(out)
    from polytask.workers import starting

    with starting(-1):
        from polytask.experiments.demo import CREDIT, SHOTS, evaluate_demo, gapminder, run_demo
        from polytask.report.demo import plot_countries
        from polytask.report.style import png
        from polytask.tables.writing import write_table, write_whole

        result = run_demo(verbose=True)
    held_out = result.rows["country"].n_unique()
    print(f"Learnt life expectancy from {result.n_trained} countries. {CREDIT}")
    print(f"Then gave each of {held_out} others {SHOTS} rows, and predicted the rest.\n")
    errors = [(name, f"{error:.2f}") for name, error in result.errors.items()]
    print(aligned([("", "error in years (RMSE)"), *errors]))
    print(f"\npolytask's 90% intervals hold {result.coverage:.0%} of the hidden values.")
    write_whole(out / "countries.png", png(plot_countries(result.rows, CREDIT)))
    write_table(gapminder(), out / "gapminder.csv")
    print(f"The plot is {out / 'countries.png'}, and the table is {out / 'gapminder.csv'}.")
    evaluation = evaluate_demo(verbose=True)
    evaluation.to_html(out / "report.html")
    print("\n" + paragraphs(evaluation.verdict, f"The full report is {out / 'report.html'}."))
