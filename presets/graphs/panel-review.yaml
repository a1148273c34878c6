name: panel-review
description: Four reviewers, each with one question, side by side. One blocking finding fails it, whatever the others say.
example: The uncommitted change, which should add a --dry-run flag
entry: panel

nodes:
  panel:
    spawn:
      graph: panelist
      merge: false
      prompt: |
        You are on a panel that reviews this:
        {{prompt}}
      each:
        - id: correctness
          prompt: "Your question: is there an input, an order of events or a failure for which it does the wrong thing?"
        - id: security
          prompt: "Your question: can text or files that it does not control make it run, read or reveal what it should not?"
        - id: tests
          prompt: "Your question: which part of it could be broken or removed without any test failing?"
        - id: compatibility
          prompt: "Your question: what that worked before, for callers, users or stored data, works no longer?"
    budget: { visits: 1 }
    on: { passed: clear, failed: blocked }

  clear: { terminal: succeeded }
  blocked: { terminal: failed }
