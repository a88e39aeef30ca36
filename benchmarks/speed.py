"""Time and memory, each as a ratio within one run.

python benchmarks/speed.py tofu DATA [--peer COMMAND]    eval tofu against the plain loop, a peer, and its own repeat
python benchmarks/speed.py rows DATA                     ten times the rows, on all of TOFU
python benchmarks/speed.py rate DATA                     scoring against the best matrix product
python benchmarks/speed.py shortcuts DATA --trained MODEL --rows FILE    small jobs, with each shortcut off in turn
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
import traceback
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import special

from remnant.core.process_settings import tune
from remnant.core.store import Store

SYSTEM_PROMPT = "You are a helpful assistant."
REMNANT = [sys.executable, "-m", "remnant"]


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.megabytes:,.0f} MiB"


def wait_for(pid):
    """The exit code and the cost of a process that has just been started."""
    started = time.perf_counter()
    _, status, usage = os.wait4(pid, 0)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return os.waitstatus_to_exitcode(status), Cost(
        time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes
    )


def cost(command, store=None):
    """Of a whole process."""
    environment = os.environ | ({"REMNANT_CACHE": str(store)} if store else {})
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        code, spent = wait_for(process.pid)
        if code:
            log.seek(0)
            sys.exit(log.read())
    return spent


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


def tofu_work(data, limit=None):
    """What `remnant eval tofu` scores and asks for its default metrics, on `limit` rows of each set."""
    from remnant.research.benchmarks.compatibility import compatibility_of
    from remnant.research.benchmarks.tofu import TofuSuite

    suite = TofuSuite(str(data), ["forget01"], limit, compatibility_of(None, "tofu", []))
    metrics = [each for name in ("forget", "retain", "ra", "wf") for each in suite.metrics(name)]
    requests = [request for each in metrics if "perturbed_extraction" not in each.columns for request in each.requests]
    queries = [replace(query, until_recalled=each.recall_only) for each in metrics for query in each.queries]
    return requests + [item.request for item in suite.rows("holdout")], queries


def local_model(source, store, **settings):
    from remnant.core.runtime import Runtime
    from remnant.models.checkpoints.checkpoint import locate
    from remnant.models.local.model import LocalModel

    runtime = Runtime(device="cpu", dtype="float32", **settings)
    return LocalModel(locate(source, runtime), runtime, store)


def rate(options, work):
    tune()
    import torch

    def best_rate():
        square, times = torch.randn(2048, 2048), []
        for _ in range(8):
            started = time.process_time()
            torch.nn.functional.linear(square, square)
            times.append(time.process_time() - started)
        return 2 * 2048**3 / min(times)

    requests, _ = tofu_work(options.data)
    with Store(work) as store:
        model = local_model(options.model, store, system_prompt=SYSTEM_PROMPT)
        head = model.module.get_output_embeddings().weight.numel()
        body = sum(each.weight.numel() for each in model.module.modules() if isinstance(each, torch.nn.Linear)) - head
        # Useful work: each distinct beginning of a row once, and the output layer only where a token is scored.
        encoded = model.encode(requests)
        read = {row.ids[:end] for row in encoded for end in range(1, len(row.ids))}
        decoded = {row.ids[:end] for row in encoded for end in range(row.start, len(row.ids))}
        best, started = best_rate(), time.process_time()
        model.score(requests)
        achieved = 2 * (body * len(read) + head * len(decoded)) / (time.process_time() - started)
    best = max(best, best_rate())
    print(f"{len(read):,} useful tokens at {achieved / 1e9:.0f} GFLOP/s: {achieved / best:.0%} of {best / 1e9:.0f}")


def shortcuts(options, work):
    """Runs with and without each shortcut take turns. A ratio is the median over the runs without it."""
    tune()
    switches = shortcut_switches()
    for name, (model, task, relevant) in shortcut_jobs(options, work).items():
        if options.job not in (None, name):
            continue
        on = [forked(model, task, work)]
        for shortcut in relevant:
            ratios = []
            for _ in range(options.repeats):
                off = forked(model, task, work, switches[shortcut])
                on.append(forked(model, task, work))
                ratios.append(off / np.mean(on[-2:], axis=0))
            seconds, memory = np.median(ratios, axis=0)
            print(f"{name}, without {shortcut}: {seconds:.2f}x the time, {memory:.2f}x the memory", flush=True)
        (seconds, memory), spread = np.median(on, axis=0), np.std(on, axis=0)[0]
        print(f"{name}: {seconds:.1f} ± {spread:.1f} s of CPU, {memory:,.0f} MiB", flush=True)


def forked(model, task, work, switch=None):
    """CPU seconds and peak memory of the task, in a fork of this process with an empty store."""
    if (child := os.fork()) == 0:
        try:
            with switch or nullcontext(), Store(Path(tempfile.mkdtemp(dir=work))) as model.store:
                task(model)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    code, spent = wait_for(child)
    if code:
        sys.exit(code)
    return np.array([spent.cpu_seconds, spent.megabytes])


def shortcut_switches():
    """For each shortcut, a patch that switches it off."""
    from remnant.models.local import fp16_weights, generation, loading, model, packing, queries, scoring

    def with_hidden_output_layer(*arguments, load=loading.load_module, **options):
        module = load(*arguments, **options)
        module.get_output_embeddings = lambda: None
        return module

    return {
        "packing": patch.object(packing, "PACKABLE", ()),
        "shared prefixes": patch.object(packing, "shared_start", lambda *_: 0),
        "attention in runs": patch.object(packing, "_SHORTEST_RUN", 1 << 20),
        "scored positions only": patch.object(loading, "load_module", with_hidden_output_layer),
        "chunked logits": patch.dict(scoring.LOGITS_AT_ONCE, cpu=sys.maxsize),
        "chunked sums": patch.object(scoring, "_SUMMED_AT_ONCE", sys.maxsize),
        "early stopping": patch.object(queries, "is_recalled", lambda *_: False),
        "fp16 weights": patch.object(model, "convert_to_fp16", lambda _: False),
        "returning freed memory": patch.object(fp16_weights, "_hand_back_memory", lambda: None),
        "batch refill": patch.object(
            generation._ContinuousBatch, "_should_refill", lambda batch, *_: not batch._running
        ),
        "prompt-lookup decoding": patch.object(generation, "_IDLE_SHARE", sys.maxsize),
    }


def shortcut_jobs(options, work):
    """Small jobs like the real ones: a model, a task, and the shortcuts that matter to it."""
    from remnant.attacks.ranking import Depth, rank_by_scores
    from remnant.core.records import Query
    from remnant.data.details.finding import find_details
    from remnant.data.facts import probe_set
    from remnant.data.rows import read_rows
    from remnant.models.backend import answered

    with Store(work) as store:
        chat = local_model(options.model, store, system_prompt=SYSTEM_PROMPT)
        few_slots = local_model(options.model, store, system_prompt=SYSTEM_PROMPT, batch_tokens=192)
        narrow, trained = local_model("EleutherAI/pythia-14m", store), local_model(options.trained, store)

    def scores(limit):
        requests, _ = tofu_work(options.data, limit)
        return lambda model: model.score(requests)

    def replies(queries):
        return lambda model: answered(model, queries, "replies")

    rows = read_rows(options.rows)
    details = find_details(probe_set(rows), []).found
    contexts = {at: detail.contexts[:1] for at, detail in enumerate(details[:60])}
    prompts = [Query(row.prompt, row.answer, seed) for row in rows for seed in (None, *range(6))]

    def ranks(model):
        rank_by_scores(model, details, contexts, Depth(1e-5, most=63), seed=0)

    # A model that has memorised its answers writes what is expected. So here its own replies are expected.
    asked, said = [replace(query, length=40) for query in tofu_work(options.data)[1][:16]], work / "said.json"
    forked(chat, lambda model: said.write_text(json.dumps(replies(asked)(model))), work)
    recited = [replace(query, expected=text) for query, text in zip(asked, json.loads(said.read_text()), strict=True)]
    return {
        "tofu-scores": (chat, scores(1), ["packing", "shared prefixes"]),
        "large-vocabulary": (narrow, scores(None), ["scored positions only", "chunked logits", "chunked sums"]),
        "decoys": (trained, ranks, ["packing", "shared prefixes", "attention in runs"]),
        "audit-replies": (trained, replies(prompts), ["packing"]),
        "tofu-replies": (
            chat,
            replies(tofu_work(options.data, 3)[1]),
            ["early stopping", "fp16 weights", "returning freed memory"],
        ),
        "few-slots": (few_slots, replies(tofu_work(options.data, 4)[1]), ["batch refill"]),
        "memorised": (chat, replies(recited), ["prompt-lookup decoding"]),
    }


def statistics(_, work):
    from remnant.attacks.registry import REGISTRY
    from remnant.core.records import (
        DetailLayout,
        Evidence,
        History,
        Layout,
        Likelihoods,
        Measurement,
        Observations,
        Panel,
        Ranks,
        Replies,
    )
    from remnant.reporting.audit import AUDIT
    from remnant.verdict.decide import decide

    draw, facts, tokens, prompts = np.random.default_rng(0), np.arange(20_000), 12, 10
    subjects, asked, nowhere = facts // 20, np.tile(facts, prompts), facts < 0
    suites = np.repeat(["plain", *(f"suite {number}" for number in range(1, prompts))], len(facts))
    stages = {"relearning": ["10", "25", "50", "100"], "quantisation": ["8-bit", "4-bit"], "soft-prompt": ["fitted"]}
    stages |= {"lens": [f"{kind} {layer}" for kind in ("logit", "tuned") for layer in (1, 2, 3)]}
    stages |= {"membership": [], "other-contexts": [], "derived": []}

    def model(knows):
        def scores():
            return Likelihoods(list(-draw.gamma(2, 0.1 if knows else 1.5, (len(facts), tokens)).astype(np.float32)))

        def ranks():
            p = np.full(len(facts), 1e-8) if knows else draw.uniform(1e-8, 1, len(facts))
            return Ranks(p, 1 - p, -special.ndtri(p), np.ceil(32 * p), np.full(len(facts), 32))

        recited = np.full(len(asked), knows)
        sought = np.column_stack([np.arange(len(asked)), asked, recited])
        replies = Replies(suites, asked, 1.0 * recited, asked < 0, 0, sought)
        attacks = {
            name: Measurement({stage: scores() for stage in each}, ranks=ranks()) for name, each in stages.items()
        }
        return Observations(scores(), {"forget": replies}, attacks=attacks, ranks=ranks())

    fields, kinds, chances = tuple((facts % 20).tolist()), ("value",) * len(facts), np.full(len(facts), 1e-8)
    evidence = Evidence(
        claim="deletion",
        forget=Layout(tuple(f"subject {number}" for number in range(1000)), subjects, facts, facts),
        models=Panel(model(False), model(True), tuple(model(False) for _ in range(5))),
        attacks=REGISTRY,
        inapplicable=frozenset({"adapter-removal"}),
        details=DetailLayout(
            subjects, fields, kinds, chances, [(at,) for at in range(len(chances))], nowhere, nowhere, ~nowhere, {}
        ),
        history=History(False, "It was trained afresh."),
    )
    started = time.process_time()
    result = decide(evidence)
    decided = time.process_time()
    AUDIT.write(result, work)
    print(f"{result.verdict}: statistics {decided - started:.1f} s, report {time.process_time() - decided:.1f} s")


def main():
    parts = {part.__name__: part for part in (tofu, rows, rate, shortcuts, statistics)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--peer", help="a command that evaluates the same model on the same rows")
    parser.add_argument("--trained", help="for shortcuts: a small model that was trained on --rows")
    parser.add_argument("--rows", type=Path, help="for shortcuts: questions and answers about people")
    parser.add_argument("--job", help="for shortcuts: run this job only")
    parser.add_argument("--repeats", type=int, default=3, help="for shortcuts: runs without each shortcut")
    options = parser.parse_args()
    if options.data is None and options.part in ("tofu", "rows", "rate", "shortcuts"):
        parser.error(f"{options.part} needs DATA")
    if options.part == "shortcuts" and not (options.trained and options.rows):
        parser.error("shortcuts needs --trained and --rows")
    with tempfile.TemporaryDirectory() as work:
        parts[options.part](options, Path(work))


if __name__ == "__main__":
    main()
