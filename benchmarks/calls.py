"""How many of a caller's records leave, when a speech recogniser wrote them down, and how many of other people's?

    python benchmarks/calls.py ../shared/data/people/evi

The calls are EVI's (Spithourakis et al. 2022). A fifth of the callers are requested at a time, five times over, so that
each caller is requested once. A few of the source's labels are wrong, so nobody could find every call.
"""

import argparse
import json
import tempfile
from pathlib import Path

import remnant

ROUNDS = 5


def measure(folder: Path) -> tuple[int, int, int]:
    """The calls, those that left with their caller, and the removals of someone else's call in all the rounds."""
    truth, calls = json.loads((folder / "truth.json").read_text()), (folder / "chats.jsonl").read_text().splitlines()
    left = others = 0
    for start in range(ROUNDS):
        requested = list(truth)[start::ROUNDS]
        with tempfile.TemporaryDirectory() as out:
            remnant.split(folder / "chats.jsonl", people=folder / "people.csv", subjects=requested, out=out)
            kept = set(Path(out, "retain/chats.jsonl").read_text().splitlines())
        removed = {line for line, call in enumerate(calls, 1) if call not in kept}
        theirs = {line for caller in requested for line in truth[caller]}
        left, others = left + len(removed & theirs), others + len(removed - theirs)
    return len(calls), left, others


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    calls, left, others = measure(parser.parse_args().folder)
    print(f"{left} of {calls} calls left with their caller ({left / calls:.1%}).")
    print(
        f"Other people's calls were removed {others} times in all {ROUNDS} rounds ({others / calls:.1%} of the calls)."
    )
