name: sprint
description: Research, a checked plan, waves of sessions, the tests, a verifier and a retro. It writes no code itself.
example: Add CSV export to the reports, as in docs/export.md
entry: research

nodes:
  research:
    agent:
      role: researcher
      prompt: |
        A sprint is about to be planned for this commission:
        {{prompt}}

        Find what its planner must know. Map the code that it touches, with paths. Name the patterns
        to follow and the helpers to reuse, how that code is tested, the files that several parts
        would all have to edit, and whatever contradicts the commission. Do not plan. Your reply is
        the sprint's research document.
    save: .hex/sprints/{{hexfleet.run}}/1-research.md
    budget: { visits: 1 }
    on: { done: plan }

  plan:
    agent:
      role: planner
      context: continue
      output: units
      prompt: |
        Plan a sprint for this commission:
        {{prompt}}

        The research:
        {{research.result}}

        The latest check of a plan for it:
        {{check.result}}

        What its owner has said:
        {{approve.result}}
        {{arbitrate.result}}

        Work back from the goal: list what must be true at the end, and give each such fact to one
        unit. A unit is one session's work, with its tests, and must leave the project's tests passing
        by itself. Cut along files, so that most units need no other. Give a shared file or interface
        to an early unit that the others need. Prefer three units to ten.

        If work has come back, plan only what is left, and keep each unit that passed without being
        merged exactly as it was. Your reply is the sprint's plan: explain it before the units.
    save: .hex/sprints/{{hexfleet.run}}/2-plan.md
    budget: { visits: 8 }
    on: { done: check }

  check:
    agent:
      role: reviewer
      output: findings
      prompt: |
        Check the plan in .hex/sprints/{{hexfleet.run}}/2-plan.md against its commission, before anyone builds it:
        {{prompt}}

        You did not write it, so take nothing in it on trust. If every unit did just what its prompt
        says, would the goal be met? Does each own every file that it must edit, and need every unit
        that it builds on? Could a stranger do it from its prompt alone? Does the plan undo something
        settled? A finding is blocking only if the sprint would fail without a change.
    save: .hex/sprints/{{hexfleet.run}}/3-plan-check.md
    # The first plan and two revisions. If the third fails too, a person decides.
    budget: { visits: 8, failures: 3 }
    on: { passed: approve, failed: plan, exhausted: arbitrate }

  arbitrate:
    human:
      prompt: |
        After two revisions, the plan still fails its check. `proceed` builds it all the same, and
        `revise` gives the planner your word.
        {{check.output}}
      outcomes: [proceed, revise, abandon]
      timeout: 7days
    on: { proceed: approve, revise: plan, abandon: abandoned }

  # To switch this off: --answer approve=approved, or `graphs.sprint.answers` in config.
  approve:
    human:
      prompt: |
        Dispatch this plan? With `revise`, say what to change.
        {{plan.output}}
      outcomes: [approved, revise, abandon]
      timeout: 7days
    budget: { visits: 6 }
    on: { approved: build, revise: plan, abandon: abandoned }

  build:
    spawn:
      graph: session
      each: plan
      prompt: |
        You do one unit of a sprint. Its research and plan are in .hex/sprints/{{hexfleet.run}}/.
        For context, this is the whole sprint's commission:
        {{prompt}}

        Your unit:
    save: .hex/sprints/{{hexfleet.run}}/4-execution.md
    budget: { visits: 4 }
    on: { passed: test, failed: plan }

  test:
    command: { check: test }
    save: .hex/sprints/{{hexfleet.run}}/5-tests.md
    on: { passed: verify, failed: plan }

  verify:
    agent:
      role: reviewer
      output: findings
      prompt: |
        Verify that a sprint has reached its goal:
        {{prompt}}

        Its tests pass, and its sessions say that they are done. Neither is proof. Start from the goal
        and work back: what must a user be able to do now? For each such thing, find the code that
        does it, see that it is real and no stub, see that it is reached from where a user starts,
        and run it if you can. Look hardest at the seams between units. `git diff HEAD` and `git status`
        show the work. Whatever part of the goal does not hold is blocking.
    save: .hex/sprints/{{hexfleet.run}}/6-verification.md
    on: { passed: retro, failed: plan }

  retro:
    agent:
      role: researcher
      prompt: |
        Write the retrospective of the sprint whose documents are in .hex/sprints/{{hexfleet.run}}/.
        Its commission was:
        {{prompt}}

        How its sessions ended:
        {{build.result}}

        Say what shipped, what was decided on the way, and what was left. Compare the plan with what
        happened: where did work come back, and why? End with the heading "Lessons" and at most five,
        each an instruction that would change how the next sprint is commissioned or planned. Leave out
        any that would hold for every project. Your reply is the document.
    save: .hex/sprints/{{hexfleet.run}}/7-retro.md
    on: { done: done }

  done: { terminal: succeeded }
  abandoned: { terminal: failed }

accept:
  require: [approve.approved, build.passed, test.passed, verify.passed]
  on_unmet: test
