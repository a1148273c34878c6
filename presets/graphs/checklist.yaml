name: checklist
description: Works through a Markdown checklist, with a review of each item and one of the whole.
example: docs/plan.md
entry: implement

defaults:
  budget: { elapsed: 90m }

nodes:
  implement:
    agent:
      role: implementer
      may_ask: true
      context: continue
      may_propose: [item_done, all_done]
      prompt: |
        You are working through a Markdown checklist, one item in each round. The file is named here:
        {{prompt}}

        The review of your last item:
        {{review.result}}

        The review of the whole:
        {{final_review.result}}

        If a review asks for changes that you have not made, make them, and take no new item.
        Otherwise do the first `- [ ]` item and no other, test it, and mark it `- [x]`. Say which
        item it was and which files you touched. Give `all_done` once no item is open, and
        `item_done` until then.
    budget: { visits: 12 }
    on: { item_done: review, all_done: final_review }

  review:
    agent:
      role: reviewer
      may_propose: [approved, changes_requested]
      prompt: |
        Review one item of the checklist named here:
        {{prompt}}

        Its author says:
        {{implement.result}}

        Look at `git status` and `git diff HEAD`, which also hold the earlier items. Judge only this
        one: is it done as the checklist words it, and does it break nothing? Items that are still
        open are no fault.
    budget: { visits: 6 }
    on: { approved: implement, changes_requested: implement }

  final_review:
    agent:
      role: reviewer
      may_propose: [approved, changes_requested]
      prompt: |
        Every item of the checklist named here is said to be done:
        {{prompt}}

        Check each item against the code, whatever its box says, using `git status`, `git diff HEAD`
        and `git log`. Then look for what reviews of single items miss: parts that disagree, code
        written twice, and leftovers. Approve if you would merge the whole. Otherwise list what must
        change.
    budget: { visits: 3 }
    on: { approved: done, changes_requested: implement }

  done: { terminal: succeeded }

accept:
  require: [final_review.approved]
  on_unmet: implement
