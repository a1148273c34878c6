name: session
description: One agent does one commission until the tests pass, and closes out. `sprint` and `best-of` spawn it.
example: Make the parser accept a trailing comma, with a test
entry: work

defaults:
  budget: { elapsed: 1h }

nodes:
  work:
    agent:
      role: implementer
      may_ask: true
      context: continue
      output: closeout
      prompt: |
        Your commission:
        {{prompt}}

        Do all of it, and nothing beside it. What it calls settled stays settled. Where it leaves
        something open, decide, and say in your summary what you chose. Add a test that would fail
        without your change, and run the tests that bear on it.

        If something outside your reach stops you, do not work around it: name it as a blocker.
    budget: { visits: 3 }
    on: { done: test }

  test:
    command: { check: test }
    on: { passed: done, failed: work }

  done: { terminal: succeeded }

accept:
  require: [test.passed]
  on_unmet: work
