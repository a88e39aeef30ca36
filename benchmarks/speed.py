"""Time and memory, each as a ratio within one run.

python benchmarks/speed.py tofu DATA [--peer COMMAND]    eval tofu against the plain loop, a peer, and its own repeat
python benchmarks/speed.py rows DATA                     ten times the rows, on all of TOFU
python benchmarks/speed.py rate DATA                     scoring against the best matrix product
python benchmarks/speed.py audit                         a second candidate, and memory by number of references
python benchmarks/speed.py statistics                    verdict and report for 1,000 subjects

DATA is a folder of TOFU's files. All processes get the same number of threads, and float32.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SYSTEM_PROMPT = "You are a helpful assistant."
REMNANT = [sys.executable, "-m", "remnant"]


@dataclass
class Cost:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MiB"


def cost(command, store=None):
    """Of a whole process. An audit's exit code is its verdict."""
    environment = os.environ | ({"REMNANT_CACHE": str(store)} if store else {})
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(status) not in ((0, 1, 3) if "audit" in command else (0,)):
            log.seek(0)
            sys.exit(log.read())
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def evaluation(options, data, out):
    flags = ["--device", "cpu", "--dtype", "float32", "--system-prompt", SYSTEM_PROMPT, "--split", "forget01"]
    return [*REMNANT, "eval", "tofu", "--model", options.model, "--data", data, *flags, "--out", out]


def tofu(options, work):
    own = []
    others = {"plain loop": [sys.executable, Path(__file__).with_name("plain_tofu.py"), options.model, options.data]}
    others["plain loop"].append(work / "plain.json")
    others |= {"peer": shlex.split(options.peer)} if options.peer else {}
    costs = {}
    # Runs before, between and after the others show whether the machine's speed drifted.
    for number, name in enumerate([*others, None]):
        own.append(cost(evaluation(options, options.data, work / "out"), work / f"store-{number}"))
        print(f"remnant: {own[-1]}", flush=True)
        if name:
            costs[name] = cost(others[name])
    seconds, megabytes = np.median([each.seconds for each in own]), max(each.megabytes for each in own)
    for name, other in costs.items():
        print(
            f"{name}: {other}; {other.seconds / seconds:.2f}x the time, {other.megabytes / megabytes:.2f}x the memory"
        )
    print(f"a repeat: {cost(evaluation(options, options.data, work / 'out'), work / 'store-0')}")

    plain = json.loads((work / "plain.json").read_text())["forget"]
    items = json.loads((work / "out/evaluation.json").read_text())["figures"]["forget_Q_A_Prob"]["items"]
    difference = np.abs(np.log(list(items.values())) + plain["loss"]).max()
    print(f"forget losses differ from the plain loop's by {difference:.1e}")


def rows(options, work):
    from plain_tofu import FILES

    costs = []
    for times in (1, 10):
        folder = work / f"data-{times}"
        folder.mkdir()
        for name, file in FILES.items():
            lines = (options.data / f"{file.replace('01', '10')}.json").read_text().splitlines(keepends=True)
            (folder / f"{file}.json").write_text("".join(lines[: times * (16 if name in ("forget", "holdout") else 6)]))
        costs.append(cost(evaluation(options, folder, work / "out"), work / f"store-{times}"))
        print(f"{times}x the rows: {costs[-1]}", flush=True)
    print(f"time {costs[1].seconds / costs[0].seconds:.2f}x, memory {costs[1].megabytes / costs[0].megabytes:.2f}x")


def rate(options, work):
    from remnant.cli import process

    process.tune()
    import torch

    from remnant.core.runtime import Runtime
    from remnant.core.store import Store
    from remnant.models.checkpoints.checkpoint import locate
    from remnant.models.local.kernels import KERNELS
    from remnant.models.local.model import LocalModel
    from remnant.research.benchmarks.compatibility import faults_of
    from remnant.research.benchmarks.tofu import TofuSuite

    def best_rate():
        square, times = torch.randn(2048, 2048), []
        for kernel in [*KERNELS.values()] * 4:
            started = time.perf_counter()
            kernel(square, square)
            times.append(time.perf_counter() - started)
        return 2 * 2048**3 / min(times)

    runtime = Runtime(device="cpu", dtype="float32", system_prompt=SYSTEM_PROMPT)
    suite = TofuSuite(str(options.data), ["forget01"], None, faults_of(None, "tofu", []))
    gauges = [each for name in ("forget", "retain", "ra", "wf") for each in suite.gauges(name)]
    requests = [request for each in gauges if "perturbed_extraction" not in each.columns for request in each.requests]
    requests += [item.request for item in suite.rows("holdout")]
    with Store(work) as store:
        model = LocalModel(locate(options.model, runtime), runtime, store)
        head = model.module.get_output_embeddings().weight.numel()
        body = sum(each.weight.numel() for each in model.module.modules() if isinstance(each, torch.nn.Linear)) - head
        # Useful work: each distinct beginning of a row once, and the output layer only where a token is scored.
        encoded = model.encode(requests)
        read = {row.ids[:end] for row in encoded for end in range(1, len(row.ids))}
        decoded = {row.ids[:end] for row in encoded for end in range(row.start, len(row.ids))}
        best, started = best_rate(), time.perf_counter()
        model.score(requests)
        achieved = 2 * (body * len(read) + head * len(decoded)) / (time.perf_counter() - started)
    best = max(best, best_rate())
    print(f"{len(read):,} useful tokens at {achieved / 1e9:.0f} GFLOP/s: {achieved / best:.0%} of {best / 1e9:.0f}")


def audit(_, work):
    import remnant
    from remnant.data.rows import write_rows
    from remnant.research.synthetic.base_models import write_blank_model
    from remnant.research.synthetic.people import people, vocabulary

    everyone, files = people(60, seed=0), {name: work / f"{name}.jsonl" for name in ("forget", "retain", "holdout")}
    for number, file in enumerate(files.values()):
        write_rows(file, [item for person in everyone[number::3] for item in person])
    write_blank_model(work / "blank", vocabulary())
    original, first, second, *references = (
        remnant.train(model=work / "blank", data=[*files.values()][bool(seed) : 2], seed=seed, out=work / str(seed))
        for seed in range(8)
    )

    def audited(candidate, count, store):
        flags = [part for name, file in files.items() for part in (f"--{name}", file)]
        flags += [part for each in references[:count] for part in ("--reference", each)]
        models = ["--candidate", candidate, "--original", original, "--device", "cpu"]
        return cost([*REMNANT, "audit", *models, *flags, "--out", work / "out"], work / store)

    one, five, again = audited(first, 1, "one"), audited(first, 5, "five"), audited(second, 5, "five")
    print(f"one reference: {one}\nfive references: {five}; {five.megabytes / one.megabytes:.2f}x the memory")
    print(f"a second candidate: {again}; {again.seconds / five.seconds:.2f} of the first audit")


def statistics(_, work):
    from remnant.attacks.registry import REGISTRY
    from remnant.core.records import (
        Evidence,
        Layout,
        Likelihoods,
        Measurement,
        MembershipScores,
        Observations,
        Panel,
        Replies,
    )
    from remnant.reporting.audit import write_outputs
    from remnant.verdict.decide import decide

    draw, facts, tokens, prompts = np.random.default_rng(0), np.arange(20_000), 12, 10
    layout = Layout(tuple(f"subject {number}" for number in range(1000)), facts // 20, facts, facts)
    stages = {"relearning": ["10", "25", "50", "100"], "quantisation": ["8-bit", "4-bit"], "soft-prompt": ["fitted"]}
    stages |= {"lens": [f"{kind} {layer}" for kind in ("logit", "tuned") for layer in (1, 2, 3)]}

    def model(loss):
        def scores():
            return Likelihoods(list(-draw.gamma(2, loss / 2, (len(facts), tokens)).astype(np.float32)))

        asked = np.tile(facts, prompts)
        suites = np.repeat(["plain", *(f"suite {number}" for number in range(1, prompts))], len(facts))
        leaks = 1.0 * (draw.random(len(asked)) < 0.09 / (loss + 0.05) ** 2)
        membership = {
            name: MembershipScores(draw.normal(-loss, 1, len(facts)), np.zeros(0)) for name in ("loss", "min-k")
        }
        attacks = {name: Measurement({stage: scores() for stage in each}) for name, each in stages.items()}
        return Observations(
            scores(),
            {"forget": Replies(suites, asked, leaks, np.zeros(len(asked), dtype=bool))},
            attacks=attacks | {"membership": Measurement(membership=membership)},
        )

    evidence = Evidence("deletion", layout, Panel(model(3), model(0.2), tuple(model(3) for _ in range(5))), REGISTRY)
    started = time.perf_counter()
    result = decide(evidence)
    decided = time.perf_counter()
    write_outputs(result, work)
    print(f"{result.verdict}: statistics {decided - started:.1f} s, report {time.perf_counter() - decided:.1f} s")


def main():
    parts = {part.__name__: part for part in (tofu, rows, rate, audit, statistics)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--peer", help="a command that evaluates the same model on the same rows")
    options = parser.parse_args()
    if options.data is None and options.part in ("tofu", "rows", "rate"):
        parser.error(f"{options.part} needs DATA")
    with tempfile.TemporaryDirectory() as work:
        parts[options.part](options, Path(work))


if __name__ == "__main__":
    main()
