name: shape
description: Sets out two or three approaches, and records the one that you choose in DECISIONS.md.
example: How should imports be made resumable?
entry: options

nodes:
  options:
    agent:
      role: planner
      context: continue
      prompt: |
        This needs a decision before anyone builds it:
        {{prompt}}

        What its owner said of your last proposal:
        {{choose.result}}

        Read the code, and DECISIONS.md if there is one. State the problem and its constraints in a
        few lines. Then give two or three approaches that differ in kind, each of which you could
        defend: how it works here, what it costs to build and to keep, how it fails, and how hard it
        is to undo. Recommend one, and say what fact would change your mind.

        If the owner has spoken, converge: drop what they ruled out, and sharpen what is left.
    on: { done: choose }

  choose:
    human:
      prompt: |
        {{options.result}}

        With `decided`, say which approach, unless it is the recommended one. With `rethink`, say what is missing.
      outcomes: [decided, rethink]
      timeout: 7days
    on: { decided: record, rethink: options }

  record:
    agent:
      role: implementer
      prompt: |
        Add one entry to the end of DECISIONS.md, in the form of those before it. Change no other file.

        The question:
        {{prompt}}

        The approaches:
        {{options.result}}

        The owner's choice, which is the recommended one unless it names another:
        {{choose.result}}

        Give the date, the context, the decision, each approach that was turned down and why, the
        consequences that were accepted, and what should bring the question up again.
    on: { done: recorded }

  recorded:
    command: { run: [test, -s, DECISIONS.md] }
    on: { passed: done, failed: record }

  done: { terminal: succeeded }

accept:
  require: [choose.decided, recorded.passed]
  on_unmet: recorded
