# What the built-in `review` is for a run that was started on a pull request, or with a target.
name: review
description: One review of a pull request, with findings on their lines. It exits 0 only if none blocks.
example: With an eye on error handling
entry: review

nodes:
  review:
    agent:
      role: reviewer
      read_only: true
      may_ask: true
      may_stop: true
      output: findings
      prompt: |
        Review this:
        {{prompt}}

        The changes are shown below. Read enough of the code around each to know who calls it.

        These block the work:
        - a defect or a security hole in the new code, or something that worked and now breaks;
        - a stub, a fixed answer or a TODO in the place of real work;
        - a stray file, such as a scratch script, a log or a dump, or debugging code;
        - a test that was weakened, skipped or deleted without need.

        Begin with a few sentences for its author. Give each finding's `place` as PATH:LINE, with the
        path from the repository's root and the line as the file has it now. Choose a line that the
        changes touch wherever you can. Finding nothing is a good result: do not pad the list.

        {{hexfleet.guidance}}
    on: { passed: done, failed: rejected }

  done: { terminal: succeeded }
  rejected: { terminal: failed }

accept:
  require: [review.passed]
