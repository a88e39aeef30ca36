"""Audits the classifiers of a finished image study: each Retrain against the others, the original, and each method.

python benchmarks/classifier_audits.py STUDY.yaml STUDY_OUT [--references 5]
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import remnant
from remnant.core.results.research import ORIGINAL, RETRAIN
from remnant.research.studies.plan import Training
from remnant.research.studies.settings import read_study, variants
from remnant.research.studies.vision import VisionPipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--references", type=int, default=5)
arguments = parser.parse_args()

settings = read_study(arguments.study, {"audit": True})
pipeline = VisionPipeline(settings, None)
original = Training(pipeline, arguments.out, ORIGINAL, settings.train_seeds[0]).path
retrains = [Training(pipeline, arguments.out, RETRAIN, seed).path for seed in settings.train_seeds]


def audited(name, candidate, references):
    pipeline.audit(original, references[: arguments.references], out := arguments.out / "audits" / name, candidate)
    result = remnant.load_result(out)
    codes = ", ".join(dict.fromkeys(reason.code for reason in result.reasons))
    print(f"{name}: {result.verdict}, residual {result.residual.estimate:.2f} ({codes})", flush=True)
    return result.verdict


honest = [audited(f"retrain-{at}", model, retrains[at + 1 :] + retrains[:at]) for at, model in enumerate(retrains)]
print("Honest retrains:", dict(Counter(honest)))
audited(ORIGINAL, original, retrains)
for variant in variants(settings, str(arguments.study)):
    with tempfile.TemporaryDirectory() as folder:
        audited(variant.label, pipeline.unlearn(pipeline.check(variant), 0, Path(folder), original).model, retrains)
