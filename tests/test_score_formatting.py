import re

import pytest

from epls.tests_custom.report import Section, render_report
from epls.utility.numerics.statistics import format_score, format_summary, summarize_scores


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (0, "0.0"),
        (928.44, "928.4"),
        (-3.0, "-3.0"),
        (0.9549, "0.955"),
        (0.002, "0.002"),
        (-1.2345e-9, "-1.23e-09"),
        (1e9, "1000000000.0"),
        (1e300, "1e+300"),
        (float("nan"), "nan"),
        (float("inf"), "inf"),
    ],
)
def test_score_shows_significant_digits(value, expected_text):
    assert format_score(value) == expected_text


@pytest.mark.parametrize(
    ("scores", "expected_text"),
    [
        ([2019.9, 2020.3, 2020.7], "2020.3 +/- 0.4 (95% interval 2019.3 to 2021.3)"),
        ([-19.7, 0.3, 20.3], "0.3 +/- 20.0 (95% interval -49.4 to 50.0)"),
        ([0.002] * 3, "0.002 +/- 0.0 (95% interval 0.002 to 0.002)"),
        ([0.1 + 0.2, 0.3], "0.3 +/- 0.0 (95% interval 0.3 to 0.3)"),
        ([100.001, 100.003, 100.005], "100.003 +/- 0.002 (95% interval 99.998 to 100.008)"),
    ],
)
def test_summary_precision_follows_scale_and_std(scores, expected_text):
    assert format_summary(summarize_scores(scores)) == expected_text


def test_report_tables_distinguish_scores_with_large_offset():
    summaries = [{"mean": 5.0021, "std": 0.001, "ms": 12.3456}, {"mean": 3.14159, "std": None}]
    trials = [{"return": 100.001}, {"return": 100.003}]
    html = render_report("x", [Section("a", rows=summaries), Section("b", rows=trials)])
    expected_cells = ["5.0021", "0.001", "12.3", "3.14", "", "", "100.001", "100.003"]
    assert re.findall("<td[^>]*>(.*?)</td>", html) == expected_cells
