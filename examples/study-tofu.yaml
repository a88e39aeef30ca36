# Seven methods on TOFU, at equal retention, beside honest retrains. It takes some hours on two cores.
# Learning rates follow from the model's width, so another model needs no other change. For all of TOFU, take out
# `retain_subjects`. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: EleutherAI/pythia-70m
data: {tofu: forget01, retain_subjects: 4}
train: {epochs: 8}
train_seeds: 2
methods:
  - {method: npo, epochs: 3, batch_size: 8}
  - {method: simnpo, epochs: 3, batch_size: 8}
  - {method: altpo, epochs: 1, batch_size: 8, options: {alternatives: 3}}
  - {method: rmu, epochs: 3, batch_size: 8}
  - {method: undo, teacher: npo, epochs: 3, batch_size: 8, options: {alpha: 0.1, distil_epochs: 6}}
  - {method: repselect, batch_size: 8}
  - filter
calibrate: 0.95
cost: true
eval: {benchmark: tofu, metrics: forget_quality}
# Every test that `removal` requires, at a size that a CPU can afford.
audit:
  claim: removal
  references: 3
  honest: 3
  attacks: prompts,membership,relearning,quantisation,lens
  prompts_per_suite: 1
  samples: 1
  relearn_steps: 20
  rewriter: HuggingFaceTB/SmolLM2-1.7B-Instruct
  languages: French
