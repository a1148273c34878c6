name: best-of
description: Three tries at one task, side by side. The first to pass the tests wins, and the rest are cancelled.
example: Fix the flaky retry test
entry: tries

nodes:
  tries:
    spawn:
      graph: session
      join: first
      prompt: "{{prompt}}"
      each:
        - id: direct
          prompt: Look for the smallest change that does the whole task.
        - id: test-first
          prompt: Begin with a test that fails for the right reason, and let that lead you to the code.
        - id: root-cause
          prompt: Before you edit, trace how the code came to be this way, and change it at the source.
    budget: { visits: 1 }
    on: { passed: done, failed: none_passed }

  done: { terminal: succeeded }
  none_passed: { terminal: failed }

accept:
  require: [tries.passed]
