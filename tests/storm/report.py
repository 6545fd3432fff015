"""What a seed that fails leaves to read."""

from tests.builders import GPU


def _summary(obj):
    meta, spec, status = obj["metadata"], obj.get("spec", {}), obj.get("status", {})
    conditions = [f"{c['type']}={c['status']}/{c.get('reason', '')}" for c in status.get("conditions", [])]
    if obj["kind"] == "Pod":
        facts = [status["phase"], spec.get("nodeName"), *(gate["name"] for gate in spec.get("schedulingGates", []))]
    elif obj["kind"] == "Job":
        facts = [{key: spec[key] for key in ("suspend", "parallelism", "completions")}, status.get("completedIndexes")]
        facts += conditions
    elif obj["kind"] == "Workload":
        assigned = status.get("admission", {}).get("podSetAssignments", [])
        facts = [
            spec.get("queueName"),
            [(p.get("flavors", {}).get(GPU), p.get("resourceUsage", {}).get(GPU)) for p in assigned],
        ]
        facts += conditions
    else:
        facts = [meta.get("annotations"), spec]
    facts += [meta.get("finalizers"), "terminating" * ("deletionTimestamp" in meta)]
    return " ".join(str(fact) for fact in facts if fact)


def _changes(witness, kinds):
    for history in (history for kind in kinds for history in witness.histories(kind)):
        last = None
        for change in history:
            if (summary := "gone" if change.gone else _summary(change.obj)) != last:
                yield change.at, f"    {change.version} {change.obj['kind']} {history.meta['name']}: {summary}"
            last = summary


def timeline(tenant, outages, kinds=()):
    """The seed's actions, with the changes to objects of these kinds."""
    lines = sorted([*tenant.diary, *outages, *_changes(tenant.witness, kinds)], key=lambda line: line[0])
    return "\n".join(f"{at - tenant.diary[0][0]:6.2f} {what}" for at, what in lines)
