"""Playing the verbs that work on finished runs: `apply`, `prune`, `runs`, `diff` and `export`."""

from .files import CODE, VAULT, Tree, is_check_output, is_ignored, visible
from .oracle.checkout import Promise, take_snapshot
from .oracle.record import Record
from .steps import Apply, Prune
from .world import World

# A limit on the size of a file stands in for a full disk. Only the edit `big` exceeds it.
_ON_A_FULL_DISK = ("sh", "-c", "trap '' XFSZ; ulimit -f 128; exec \"$@\"", "sh")


def touches_vault(record: Record) -> bool:
    """On a copy the vault may be encrypted or not, so an edit to it has no one right result."""
    starts = [record.start, *record.earlier_bases]
    vaults = [path for path in record.final if path.endswith(VAULT)]
    return any(start.get(path) != record.final[path] for start in starts for path in vaults)


def _changed(old: Tree, new: Tree) -> set[str]:
    return {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}


def _converts_line_ends(world: World) -> bool:
    return "core.autocrlf=true" in world.repository.traits.config


def _written_anew(record: Record) -> frozenset[str]:
    """The files that agents and commands write whole, with LF, even to what they held before."""
    return frozenset({record.project + CODE, f"{record.project}generated.txt"})


def apply(world: World, step: Apply, record: Record) -> None:
    before = take_snapshot(world.repository).files
    bases = [record.start, *record.earlier_bases]
    if record.was_applied or record.is_in_place:
        # The checkout has had this work, so hexfleet may rightly find nothing new in it.
        bases.append(record.final)
    merges = [world.store.merge_trees(base, before, record.final) for base in bases]
    ignored = {path: text for path, text in before.items() if is_ignored(path)}
    may_fail = step.full_disk or None in merges

    def right_files(_: Tree) -> list[Tree]:
        applied = [merged | ignored for merged in merges if merged is not None]
        return applied if result.code == 0 and applied else [before]

    with world.watching(Promise(right_files, written_anew=_written_anew(record))):
        wrapper = _ON_A_FULL_DISK if step.full_disk else ()
        process = world.start(
            ["apply", record.run_id], record.project, record.on_fleet, {}, wrapper
        )
        result = world.finish(process)
    if result.code != 0:
        if not may_fail:
            world.fault("apply-failed", f"{record} merges cleanly: {result.said}")
        return
    record.was_applied = True
    if not any(merges):
        world.fault("false-success", f"`apply` of {record} exited 0, though it conflicts")
    left_behind = [path for path in record.final if is_ignored(path)]
    is_named = "private" in result.stdout + result.stderr
    if left_behind and not is_named and not record.was_interrupted:
        world.fault("unnamed-ignored-file", f"`apply` of {record} does not name {left_behind}")


def prune(world: World, step: Prune, record: Record) -> None:
    # Other histories share the fleet, so there only a named run is pruned.
    everything = step.everything and not record.on_fleet
    with world.watching(Promise()):
        args = ["prune", "--all" if everything else record.root_id]
        world.ask(args, record.project, record.on_fleet)
    for other in world.records + world.unjudged:
        is_covered = everything and not other.on_fleet and other.project == record.project
        other.is_pruned |= is_covered or other.root_id == record.root_id


def check_what_is_kept(world: World) -> None:
    """`runs` lists every run that was not pruned, and `diff` and `export` work for all it lists."""
    kept = [record for record in world.records if not record.is_pruned]
    with world.watching(Promise()):
        for project, on_fleet in sorted({(record.project, record.on_fleet) for record in kept}):
            own = {r.run_id: r for r in kept if (r.project, r.on_fleet) == (project, on_fleet)}
            listed = _listed(world, project, on_fleet, {*own, *(r.root_id for r in own.values())})
            for run in sorted(own.keys() - listed):
                world.fault("run-lost", f"`runs` no longer lists {own[run]}")
            for run in listed:
                _check_run(world, run, project, on_fleet, own.get(run))


def check_pruning_all(world: World) -> None:
    """The refs that hexfleet keeps for its local runs go when those runs do."""
    if any(record.on_fleet for record in world.records):
        return
    with world.watching(Promise()):
        for project in sorted({record.project for record in world.records}):
            world.ask(["prune", "--all"], project, on_fleet=False)
    if left := world.repository.git("for-each-ref", "--format=%(refname)", "refs/hexfleet/"):
        world.fault("refs-left", f"after `prune --all`, the checkout has {left}")


def _listed(world: World, project: str, on_fleet: bool, known: set[str]) -> list[str]:
    """The ids that `runs` lists. Of a fleet's, only those in the families of `known` runs."""
    parents: dict[str, str | None] = {}
    page = world.ask(["runs"], project, on_fleet)
    while True:
        parents |= {row["run_id"]: row["parent"] for row in page["runs"]}
        if not page["next"] or (on_fleet and known <= parents.keys()):
            break
        page = world.ask(["runs", "--after", str(page["next"])], project, on_fleet)

    def is_ours(run: str | None) -> bool:
        return run is not None and (run in known or is_ours(parents.get(run)))

    return [run for run in parents if not on_fleet or is_ours(run)]


def _check_run(world: World, run: str, project: str, on_fleet: bool, record: Record | None) -> None:
    file = world.repository.folder / f"{run}.hexrun"
    exported = world.hexfleet(["export", run, "--output", str(file)], project, on_fleet)
    if exported.code != 0:
        world.fault("export-failed", f"{run}: {exported.said}")
    diff = world.hexfleet(["diff", run, "--json"], project, on_fleet)
    if diff.code != 0:
        world.fault("diff-failed", f"{run}: {diff.said}")
    elif record and record.is_final_known and not record.has_need and not touches_vault(record):
        paths = [file["path"] for file in diff.json()["files"]]
        shown = {path for path in paths if not is_check_output(path)}
        bases = record.earlier_bases or [record.start]
        allowed = [_changed(base, visible(record.final)) for base in bases]
        if _converts_line_ends(world):
            # A file that is written again, or stashed and popped, may differ only in line ends.
            dirty = _changed(world.store.read(record.head), record.start)
            rewritten = dirty | _written_anew(record)
            allowed += [paths | (shown & rewritten) for paths in allowed]
        if shown not in allowed:
            world.fault(
                "wrong-diff", f"`diff` of {record} is wrong about {sorted(shown ^ allowed[0])[:6]}"
            )
