name: mutants
description: The table of `mutation-check`, which spawns it so that no mutant touches your checkout.
entry: checks

nodes:
  checks:
    command: { check: "*", mutants: .hex/mutants }
    sandbox: { keep: [.hex/mutants] }
    budget: { visits: 1 }
    on: { passed: sound, failed: unsound }

  sound: { terminal: succeeded }
  unsound: { terminal: failed }
