"""The report's order, warnings and sections, and its layout in a real browser."""

import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import cue
import pytest
from playwright.sync_api import sync_playwright

from epls.tests_custom.report_overview import diagnose_model, diagnose_score

BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
FULL_RUN = cue.SETTINGS | {
    "experiment_name": "X" * 100,
    "game_arguments": {"form": "robot", "actions": "dict"},
    "is_iterative_train_mdrnn": True,
    "is_ntbea_param_tune": True,
    "ntbea_tuning": {"iterations": 2, "trials": 1, "final_trials": 2},
    "ntbea_tuning.search_space": {"planning.proposals": [0, 2]},
    "test_suite.is_run_model_tests": True,
    "test_suite.is_score_proposal": True,
    "test_suite.is_score_random": True,
    "test_suite.is_video": True,
}


def read_report(name="X"):
    return Path("runs", name, "report.html").read_text("utf-8")


@pytest.mark.skipif(not BROWSER_PATH, reason="needs Chromium")
def test_report_leads_with_the_score_and_fits_wide_and_narrow_windows(command, monkeypatch):
    monkeypatch.setattr("epls.environment.game.Game.error_limits", {"stillness": 1e-3})
    result = command(FULL_RUN)
    (path,) = Path("runs").glob("iterative_*/report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER_PATH, args=BROWSER_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        page, errors = browser.new_page(), []
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.resolve().as_uri())
        assert page.locator("h2").all_inner_texts()[:5] == [
            "Score",
            "Learning",
            "Video",
            "Reconstructions and a dream",
            "Actions and rewards",
        ]
        mean = float(page.locator(".headline").inner_text().split()[0])
        assert mean == pytest.approx(result["planning_tests"]["random_start"]["mean"], abs=0.06)
        page.evaluate("document.querySelector('video').play()")
        assert page.evaluate("document.querySelector('video').duration") > 2
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            boxes = "[...document.querySelectorAll('html, .scroll')]"
            assert page.evaluate(f"{boxes}.filter(x => x.scrollWidth > x.clientWidth).length") == 0
        text = page.locator("body").inner_text()
    assert not errors and "4 of 4 tests failed" in text and "0.001" in text
    assert "seeds that the search did not use, the winner scores" in text
    assert "planning.proposals" in text and "MDRNN's training loss" in text


def test_training_only_run_shows_reconstructions_and_warns_of_no_reward(command):
    settings = cue.SETTINGS | {"game_arguments": {"form": "image", "scale": 0}}
    command(settings | {"is_train_mdrnn": False})
    assert re.findall("<h2>(.*?)</h2>", read_report())[1] == "Reconstructions"
    assert "No reward was seen" in read_report()
    command(settings | {"test_suite.is_run_planning_tests": False, "game_arguments": {}})
    assert "Reconstructions and a dream" in read_report() and "No reward" not in read_report()


@pytest.mark.parametrize(("error", "count"), [(0.5, 0), (0.99, 1), (float("nan"), 1)])
def test_model_is_compared_with_a_constant_latent_at_the_longest_horizon(error, count):
    metrics = {"latent_after_2": 3, "nothing_changes_after_2": 1}
    assert (
        len([*diagnose_model(metrics | {"latent_after_10": error, "nothing_changes_after_10": 1})])
        == count
    )


@pytest.mark.parametrize(("bounds", "count"), [([1, 9], 0), ([-1, 11], 1), (None, 0)])
def test_planner_is_compared_with_its_policy(bounds, count):
    result = {"proposal_alone": {"difference": {"mean": 5, "std": 1, "ci95": bounds}}}
    assert len([*diagnose_score(SimpleNamespace(result=result))]) == count
