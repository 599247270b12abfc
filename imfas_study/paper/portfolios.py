"""Which rule gives the 58 LCBench candidates that Appendix A reports?"""

import pandas as pd
from IPython.display import Markdown

from imfas_core.sources.portfolio import Portfolio
from imfas_study.paper import published_run

PRINTED_SIZE = 58
RANKING_RESULTS = ("final_val_accuracy", "final_test_cross_entropy")


def count_portfolio_sizes(final_results: pd.DataFrame, portfolio: Portfolio) -> pd.DataFrame:
    """Return the number of candidates under `portfolio`, and then under each other reading of "top k".

    Args:
        final_results: Raw LCBench's final metrics, with a row per dataset and configuration.
        portfolio: The rule that the study uses.
    """
    alternatives = [
        Portfolio(by=result, k=portfolio.k, highest=highest)
        for result in RANKING_RESULTS
        for highest in (True, False)
    ]
    rows = [
        (rule.by, f"{'highest' if rule.highest else 'lowest'} {rule.k}", len(rule.choose(final_results)))
        for rule in dict.fromkeys([portfolio, *alternatives])
    ]
    table = pd.DataFrame(rows, columns=["by", "each dataset's", "candidates"])
    table["as in the paper"] = table["candidates"] == PRINTED_SIZE
    return table


def render_portfolio_sizes(sizes: pd.DataFrame | None) -> Markdown:
    """Return the result of `count_portfolio_sizes` for display, or the published one if `sizes` is None."""
    if sizes is not None:
        return Markdown(sizes.to_markdown(index=False))
    return Markdown(
        published_run.format_with_label(published_run.load_table("portfolios").to_markdown(index=False))
    )
