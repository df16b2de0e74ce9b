"""Times live CarRacing decisions against release 0.3.0's, alternating on the same frames.

python -m scripts.compare_release CHECKOUT_OF_0_3_0
"""

import argparse
import runpy
import sys
from pathlib import Path

import epls
from scripts.decision_latency import measure_decision_latencies

SMALL_SEARCH = {"planning.rolling_horizon.max_generations": 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout
    agents = {
        "RHEA": epls.load_agent(overrides={"device": "cpu"}),
        "RHEA, 2 generations": epls.load_agent(overrides={"device": "cpu"} | SMALL_SEARCH),
    }
    sys.path.insert(0, str(checkout))  # that release's packages are at its top level
    load_released_agent = runpy.run_path(str(checkout / "epls.py"))["load_agent"]
    agents["0.3.0, RHEA"] = load_released_agent(None, {"device": "cpu"})

    latencies = measure_decision_latencies(list(agents.values()))
    print("| A live decision | Median ms | 99th percentile | Faster by |\n|---|---|---|---|")
    for name, (median, percentile) in zip(agents, latencies, strict=True):
        print(f"| {name} | {median:.1f} | {percentile:.1f} | {latencies[-1, 0] / median:.1f} x |")


if __name__ == "__main__":
    main()
