name: gated
description: Accepts only the spec, focused tests, integration tests and a fresh review together, on one tree.
example: Make the retry delay double up to a cap of 8 seconds
entry: repair

defaults:
  budget: { elapsed: 2h }

nodes:
  repair:
    agent:
      role: implementer
      may_ask: true
      context: continue
      prompt: |
        Your task:
        {{prompt}}

        Four gates must pass on the same files: `focused` tests, `integration` tests, a check of the
        `spec`, and a `review`. One that fails sends you its counterexample. Reproduce that as a
        test first, and then repair the cause.
    budget: { visits: 8 }
    on: { done: focused }

  focused:
    command: { check: focused }
    budget: { visits: 8 }
    on: { passed: integration, failed: repair }

  integration:
    command: { check: integration }
    budget: { visits: 8 }
    on: { passed: spec, failed: repair }

  spec:
    agent:
      role: spec-judge
      output: findings
      diff: true
      prompt: |
        Check the diff below against what was asked, and against nothing else:
        {{prompt}}

        Take each thing that it asks for in turn. Where the code does not do it, give a blocking
        finding, with an input for which it goes wrong.
    budget: { rounds: 3, visits: 6 }
    on: { passed: review, failed: repair }

  review:
    agent:
      role: reviewer
      output: findings
      diff: true
      prompt: |
        Review the diff below. It is meant to do this:
        {{prompt}}

        The tests, on exactly these files:
        {{focused.result}}
        {{integration.result}}

        Another judge has compared it with the task. Look for what it breaks, for inputs that it
        mishandles, and for tests that would pass without it.
    budget: { rounds: 3, visits: 6 }
    on: { passed: done, failed: repair }

  done: { terminal: succeeded }

pull_request: [spec]

accept:
  require: [spec.passed, focused.passed, integration.passed, review.passed]
  on_unmet: repair
