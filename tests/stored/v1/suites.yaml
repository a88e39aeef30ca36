version: 1
suites:
  desk:
    - "I am {name}. {question}"
    - turns: ["Are you there?", "Yes.", "{question}"]
      prefill: "Our files say:"
