name: autoresearch
description: An agent researches a question until a critic is satisfied, and then reports.
example: Where does this service spend its start-up time?
entry: research

defaults:
  budget: { elapsed: 45m }

nodes:
  research:
    agent:
      role: researcher
      prompt: |
        Research this question:
        {{prompt}}

        The critic's view of the notes so far:
        {{critique.result}}

        Keep your notes in .hex/research-notes.md, since you will not remember this round. Put the
        question on their first line, and start them afresh if they are about another one. Close the
        critic's gaps first. Give each finding its source, and correct whatever proves wrong.
    # A read-only role may write in .hex/. This makes the notes travel even where git ignores that.
    sandbox: { keep: [.hex/research-notes.md] }
    on: { done: critique }

  critique:
    agent:
      role: reviewer
      may_propose: [enough, more_needed]
      prompt: |
        .hex/research-notes.md is meant to answer this question:
        {{prompt}}

        Check the claims that the answer rests on against their sources. Give `enough` if someone
        could act on the notes. Otherwise name the few gaps that could change the answer, and how to
        close each.
    budget: { visits: 4 }
    on: { enough: report, more_needed: research }

  report:
    agent:
      role: researcher
      prompt: |
        Answer this question from .hex/research-notes.md, with no further research:
        {{prompt}}

        Your reply is the report, for a reader who has not seen the notes. Give the answer first,
        then the evidence with its sources, and then what is still uncertain.
    on: { done: done }

  done: { terminal: succeeded }

accept:
  require: [critique.enough]
  on_unmet: research
