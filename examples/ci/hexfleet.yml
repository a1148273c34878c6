# Starts a run on a fleet, waits for it, and keeps its changes as a patch.
# Copy it to .github/workflows in your project, and set these in the repository:
#
#   variable HEXFLEET_SERVER   the fleet's URL, which the job must be able to reach
#   variable HEXFLEET_SOURCE   a git URL of hexfleet
#   secret   HEXFLEET_TOKEN    from `hexfleet token create ci --role member`
name: hexfleet
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agents should do
        required: true
      graph:
        description: The loop to run
        type: choice
        options: [critique-loop, implement-until-green, tdd]
permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      HEXFLEET_SERVER: ${{ vars.HEXFLEET_SERVER }}
    steps:
      - name: Install hexfleet
        env:
          SOURCE: ${{ vars.HEXFLEET_SOURCE }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --git "$SOURCE" hexfleet

      - uses: actions/checkout@v6
        with: { persist-credentials: false }

      # Inputs go through variables. In the script itself, GitHub would paste them in as shell code.
      - name: Start
        id: start
        env:
          HEXFLEET_TOKEN: ${{ secrets.HEXFLEET_TOKEN }}
          GRAPH: ${{ inputs.graph }}
          TASK: ${{ inputs.task }}
        run: |
          # Without a server, the agents would be started on this machine.
          : "${HEXFLEET_SERVER:?set this variable in the repository}"
          started=$(hexfleet run --detach --json --budget usd=10 --prompt="$TASK" -- "$GRAPH")
          echo "run=$(jq -r .run_id <<<"$started")" >>"$GITHUB_OUTPUT"

      # It exits with the run's code, so the job fails unless the run succeeds.
      - name: Wait
        env: &run
          HEXFLEET_TOKEN: ${{ secrets.HEXFLEET_TOKEN }}
          RUN: ${{ steps.start.outputs.run }}
        run: hexfleet wait "$RUN"

      # A run outlives the job that started it, and would go on spending.
      - name: Cancel
        if: cancelled() && steps.start.outputs.run
        env: *run
        run: hexfleet cancel "$RUN"

      - name: Fetch the patch
        if: ${{ !cancelled() && steps.start.outputs.run }}
        env: *run
        run: hexfleet diff "$RUN" >"$RUNNER_TEMP/changes.patch"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.start.outputs.run }}
        with:
          name: changes
          path: ${{ runner.temp }}/changes.patch
