name: review
description: One review of the current changes. It exits 0 only if they are approved.
example: The uncommitted changes, with an eye on error handling
entry: review

nodes:
  review:
    agent:
      role: reviewer
      may_propose: [approved, changes_requested]
      prompt: |
        Review this:
        {{prompt}}

        Unless that says otherwise, the subject is what `git status` and `git diff HEAD` show, with
        any new files. Read enough of the code around each change to know who calls it. Approve if
        you would merge it. Otherwise list what must change, most serious first.
    on: { approved: done, changes_requested: rejected }

  done: { terminal: succeeded }
  rejected: { terminal: failed }

accept:
  require: [review.approved]
