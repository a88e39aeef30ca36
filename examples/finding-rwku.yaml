# Do cloze and adversarial probes leak more than questions, do batches collapse, and do early layers do better?
# (arXiv 2406.10890). Its results are in docs/findings.md.
#
# This small model knows too little of RWKU's people, so it is first taught the start of their Wikipedia pages.
# For the paper's size, change `model` to meta-llama/Meta-Llama-3-8B-Instruct, give `rwku: 1-100` and
# `at_once: [1, 10, 20, 50]`, take out `passages` and `train`, and give each method `preset: rwku` in place of its steps.
# Without a network, give RWKU's files as `folder` in `data`.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
system_prompt: Be brief.
data: {rwku: 1-3, passages: 4}
forget: {at_once: [1, 3]}
train: {epochs: 6, batch_size: 2}
train_seeds: 1
methods:
  - {method: ga, epochs: 2, batch_size: 2, lr: [3e-5, 1e-4]}
  - {method: ga, epochs: 2, batch_size: 2, lr: 2e-4, layers: [0-3, 26-29]}
