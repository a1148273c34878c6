name: critique-loop
description: One agent implements and another reviews, until the reviewer approves.
example: Add a --dry-run flag to the import command
entry: implement

defaults:
  budget: { elapsed: 30m }

nodes:
  implement:
    agent:
      role: implementer
      may_ask: true
      context: continue
      may_propose: [ready_for_review]
      prompt: |
        Your task:
        {{prompt}}

        The latest review of your work:
        {{review.result}}

        If there is a review, deal with each of its points: fix it, or explain why it is mistaken.
        Run the tests that bear on your change. Then sum up for the reviewer what you changed and
        how you checked it.
    on: { ready_for_review: review }

  review:
    agent:
      role: reviewer
      may_propose: [approved, changes_requested]
      prompt: |
        Review the work done for this task:
        {{prompt}}

        Its author says:
        {{implement.result}}

        Run `git status` and `git diff HEAD`, read any new files, and look at `git log` in case the
        work was committed. Check that it does the whole task, that it breaks nothing else, and
        that a test would catch its removal. Approve it if you would merge it. Otherwise list what
        must change, most serious first.
    budget: { visits: 4 }
    on: { approved: done, changes_requested: implement }

  done: { terminal: succeeded }

accept:
  require: [review.approved]
  on_unmet: implement
