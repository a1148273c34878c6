name: tdd
description: An agent writes a test that fails, and then makes the `test` check pass.
example: Reject usernames that differ only in case
entry: spec

defaults:
  budget: { elapsed: 30m }

nodes:
  spec:
    agent:
      role: implementer
      may_ask: true
      context: continue
      prompt: |
        Write tests for this behaviour, and do not implement it yet:
        {{prompt}}

        The tests must fail now because the behaviour is missing, and not because of a typo or a
        broken import. If you are asked this a second time, the suite still passed: make sure that
        it runs your tests, and that they demand something new. End by naming the tests and saying
        how each fails.
    on: { done: red }

  red:
    command: { check: test }
    on: { failed: implement, passed: spec }

  implement:
    agent:
      role: implementer
      may_ask: true
      context: continue
      prompt: |
        Your task:
        {{prompt}}

        Failing tests for it are in place. Their author says:
        {{spec.result}}

        Make them pass with the simplest code that is really right. Leave the tests as they are,
        unless one is plainly mistaken, and then say so.
    on: { done: green }

  green:
    command: { check: test }
    on: { passed: done, failed: implement }

  done: { terminal: succeeded }

pull_request: [spec]

accept:
  require: [green.passed]
  on_unmet: implement
