version: 1
candidate: org/unlearned
original: org/original
reference: [org/a, org/b]
forget: forget.csv
claim: removal
attacks: prompts,lens
suites: suites.yaml
relearn-steps: 50
