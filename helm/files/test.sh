#!/bin/sh
# Runs a one-node graph on the fleet, and checks the change that comes back.
set -eu

mkdir "$HOME/project"
cd "$HOME/project"
git init --quiet --initial-branch main
echo "asked" >note.txt
git add note.txt
git -c user.name=test -c user.email=test@example.com commit --quiet --message "Add a note"

# The sandbox is small, so that it fits on a busy cluster.
cat >"$HOME/graph.yaml" <<GRAPH
name: helm-test
entry: answer
nodes:
  answer:
    command: { run: [sh, -c, "echo answered >>note.txt"] }
    sandbox: { cpus: 0.1, memory: 128m${SANDBOX_IMAGE:+, image: $SANDBOX_IMAGE} }
    on: { passed: done }
  done: { terminal: succeeded }
GRAPH

deadline=$(($(date +%s) + TIMEOUT_SECONDS))
in_time() { [ "$(date +%s)" -lt "$deadline" ]; }

# Just after an install, the coordinators or the right runner may not be there yet.
until run=$(hexfleet run "$HOME/graph.yaml" --detach); do
  in_time || exit 1
  sleep 3
done

# A run that is left waiting would count as demand for ever.
trap 'hexfleet status "$run"; hexfleet cancel "$run"' EXIT
left=$((deadline - $(date +%s)))
timeout "$((left > 30 ? left : 30))" hexfleet wait "$run"
trap - EXIT

patch=$(hexfleet diff "$run")
echo "$patch"
case $patch in
*"+answered"*) echo "The fleet ran the graph, and its change came back." ;;
*) echo "The run succeeded, but its diff lacks the line that it wrote." >&2 && exit 1 ;;
esac
