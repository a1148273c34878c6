name: codemod
description: Runs the `codemod` script of your config, and calls an agent only if the `test` check then fails.
example: Move from the requests package to httpx
entry: script

defaults:
  budget: { elapsed: 3h, attempt: 1h }

nodes:
  script:
    command: { check: codemod, edits: true }
    budget: { visits: 1 }
    on: { passed: test, failed: broken }

  test:
    command: { check: test }
    on: { passed: done, failed: mend }

  mend:
    agent:
      role: implementer
      may_ask: true
      may_stop: true
      stop_check: test
      context: continue
      prompt: |
        A script has made most of this change, and its edits are in the files:
        {{prompt}}

        Finish what the script has missed or got wrong, and do not undo the rest. When you stop,
        the project's tests are run, and any failure comes back to you. Find a failure's cause
        before you change anything, and fix that cause.

        {{hexfleet.checks}}

        {{hexfleet.uncommitted}}

        {{hexfleet.guidance}}
    on: { done: test, already_done: test }

  done: { terminal: succeeded }
  broken: { terminal: failed }

accept:
  require: [test.passed]
  on_unmet: mend
