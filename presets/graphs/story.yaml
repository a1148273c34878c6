name: story
description: A story from its spec to reviewed work, or blocked with the reason. `drive` runs it.
example: Let the import command read from stdin when its path is -
entry: spec

defaults:
  budget: { elapsed: 2h }

nodes:
  spec:
    agent:
      role: spec-judge
      may_propose: [ready, too_vague]
      prompt: |
        Judge whether this story can be built tonight, with nobody to ask:
        {{prompt}}

        It is ready if two engineers would build the same behaviour from it, and a test could tell
        that it is done. Then restate it as a spec: numbered requirements that can each be checked,
        what is out of scope, and each small thing that you had to assume. Add no requirement.

        Otherwise it is too vague. Then give only the questions that its author must answer, each
        with the answers that you can think of.
    budget: { visits: 1 }
    on: { ready: context, too_vague: blocked }

  context:
    agent:
      role: researcher
      prompt: |
        Gather what an engineer needs to build this spec:
        {{spec.result}}

        Name the files to change and their tests, and the code nearby whose pattern to follow.
        The project's decision records and patterns are in these folders: {{hexfleet.knowledge}}.
        Read them, and quote each rule that bears on this work, with its file. Keep to one page.
    budget: { visits: 1 }
    on: { done: code }

  code:
    agent:
      role: implementer
      may_ask: true
      context: continue
      prompt: |
        Build this story:
        {{prompt}}

        Its spec, which the review will go by:
        {{spec.result}}

        What was found out for you:
        {{context.result}}

        Give each requirement a test that would fail without your change. If a review has sent the
        work back, first turn each blocking finding into a regression test that fails, and then
        make it pass. If you decide something that later work should keep to, add a short record of
        it, with the reason, beside the others in these folders: {{hexfleet.knowledge}}. If none is
        named, only mention it. Leave .hex/backlog/ alone, and do not commit or push.
    budget: { visits: 12 }
    on: { done: test }

  test:
    command: { check: test }
    budget: { visits: 12 }
    on: { passed: review, failed: code }

  review:
    agent:
      role: reviewer
      output: findings
      diff: true
      prompt: |
        Review the diff below against this story:
        {{prompt}}

        Its spec:
        {{spec.result}}

        The tests, on exactly these files:
        {{test.result}}

        Go through the requirements one by one. A finding is blocking if a requirement is unmet or
        has no test, if something that worked now breaks, or if the change goes against a record in
        these folders: {{hexfleet.knowledge}}. All else is an observation. Word each summary as the
        wrong behaviour itself, in one plain sentence.
    budget: { rounds: 3, visits: 6 }
    on: { passed: walkthrough, failed: code }

  walkthrough:
    agent:
      role: chronicler
      diff: true
      prompt: |
        Write the walkthrough of the diff below, for its pull request. It was built to this spec:
        {{spec.result}}

        In under 300 words: what a user will notice, the files in the order in which to read them,
        how to try it, and what deserves a second look.
    on: { done: done }

  done: { terminal: succeeded }
  blocked: { terminal: failed }

pull_request: [walkthrough, spec]

accept:
  require: [test.passed, review.passed]
  on_unmet: code
