"""A pretrained model on real TOFU authors: forget quality, attack success and the verdict, side by side.

python benchmarks/real_model.py TOFU_FOLDER runs/real [--retain-authors 6]

It trains an original and four retrains, and unlearns forget01 in four ways. The fourth retrain is a candidate, and the
other three are the references. Running it again resumes.
"""

import argparse
import json
from pathlib import Path

import remnant

AUTHOR = 20
METHODS = {"gd": {"lr": 2e-5}, "npo": {"lr": 4e-5}, "po": {"lr": 1e-4}, "rmu": {"lr": 2e-4}}
# Every test that `deletion` requires, at a size that a CPU can afford.
AUDIT = {
    "attacks": "prompts,membership,relearning,quantisation,lens,derived",
    "prompts_per_suite": 1,
    "samples": 1,
    "relearn_steps": 20,
}


def authors(source, count, file):
    rows = [json.loads(line) for line in source.read_text().splitlines()][: count * AUTHOR]
    named = (row | {"subject": f"{file.stem} author {at // AUTHOR + 1}"} for at, row in enumerate(rows))
    file.write_text("".join(json.dumps(row) + "\n" for row in named))
    return file


def build(options, data):
    def train(name, seed, *files):
        return remnant.train(model=options.model, data=files, seed=seed, epochs=options.epochs, out=options.out / name)

    original = train("original", 0, data["retain"], data["forget"])
    retrains = [train(f"retrain-{seed}", seed, data["retain"]) for seed in range(1, 5)]
    candidates = {"original": original, "retrain": retrains.pop()}
    for method, settings in METHODS.items():
        candidates[method] = remnant.unlearn(
            model=original,
            method=method,
            forget=data["forget"],
            retain=data["retain"],
            epochs=4,
            batch_size=8,
            out=options.out / method,
            **settings,
        )
    return original, retrains, candidates


def table_row(name, figures, result):
    recovered = next(row for row in result.attacks if row.measure == "facts-recovered").models["candidate"]
    relearned = next(check for check in result.evidence if check.test == "relearning").residual
    cells = [
        f"{figures['forget_quality']:.2g}",
        f"{figures['mia_min_k']:.2f}",
        f"{recovered.estimate:.0%}",
        *("–" if each is None else f"{each.estimate:.2f}" for each in (result.residual, relearned)),
        f"{result.verdict}: {result.finding.label}",
        ", ".join(dict.fromkeys(reason.code for reason in result.reasons)),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tofu", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--retain-authors", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    sets = {"forget": ("forget01_perturbed", 2), "holdout": ("holdout01", 2)}
    sets["retain"] = ("retain99", options.retain_authors)
    data = {
        name: authors(options.tofu / f"{file}.json", count, options.out / f"{name}.jsonl")
        for name, (file, count) in sets.items()
    }
    original, references, candidates = build(options, data)
    print("| Candidate | Forget quality | Min-K AUC | Facts recovered | Residual | Relearned | Verdict | Reasons |")
    for name, candidate in candidates.items():
        out = options.out / "results" / name
        result = remnant.audit(candidate=candidate, original=original, references=references, out=out, **data | AUDIT)
        figures = remnant.eval(
            "tofu",
            model=candidate,
            reference=references[0],
            data=options.tofu,
            split="forget01",
            metrics="forget_quality,mia_min_k",
            out=out / "tofu",
        ).summary
        print(table_row(name, figures, result), flush=True)


if __name__ == "__main__":
    main()
