"""From what a reconcile found to the status, and from a change of status to Events."""

from typing import NamedTuple

from kremap_operator import manifests, proxy_config
from kremap_operator.remap import PAUSE_ANNOTATION, Json, Problem, Remap, Serving

_PAUSED = "ReconciliationPaused"
_IN_PROGRESS = ("RollingOut", "Starting", "Stopping", "Upgrading")
LONGEST_MESSAGE = 1024


class _Verdict(NamedTuple):
    holds: bool
    reason: str
    message: str


class Event(NamedTuple):
    kind: str  # Normal or Warning
    reason: str
    message: str


def summarise(
    remap: Remap,
    *,
    problem: Problem | None,
    serving: Serving | None,
    deployment: Json | None,
    now: str,
    upgrading: Problem | None = None,
) -> Json:
    """The fields that tell of the proxies, and the conditions."""
    topics = _Verdict(True, "Provisioned", "every topic that the resource names is in place")
    if problem:
        topics = _Verdict(False, problem.reason, problem.message)
    available = _availability(deployment)
    unmet = [verdict for verdict in (topics, available, _rollout(deployment)) if not verdict.holds]
    unmet += [_Verdict(False, upgrading.reason, upgrading.message)] if upgrading else []
    ready = (
        unmet[0] if unmet else _Verdict(True, "Ready", "the topics are in place, and the spec is in effect")
    )
    verdicts = {"TopicsProvisioned": topics, "ProxyAvailable": available, "Ready": ready}
    counts = (deployment or {}).get("status", {})
    status = {
        "observedGeneration": remap.metadata["generation"],
        "conditions": [_condition(remap, kind, verdict, now) for kind, verdict in verdicts.items()],
        "replicas": counts.get("replicas", 0),
        "readyReplicas": counts.get("readyReplicas", 0),
        "selector": ",".join(f"{key}={value}" for key, value in manifests.selector(remap).items()),
    }
    if serving:
        status["serving"] = serving.to_status()
        in_sidecars = f"localhost:{serving.spec['sidecar']['port']}"
        has_proxies = serving.spec["proxy"]["replicas"] > 0
        status["bootstrapServers"] = (
            proxy_config.endpoint(remap, serving.spec) if has_proxies else in_sidecars
        )
    return status


def totals(rows: list[Json]) -> Json:
    """The fields that tell of the topics."""
    held = [row for row in rows if "topicId" in row]
    return {
        "topics": rows,
        "topicCount": len(held),
        "virtualPartitions": sum(row["virtualPartitions"] for row in held),
        "physicalPartitions": sum(row["physicalPartitions"] for row in held),
    }


def paused(remap: Remap, now: str) -> Json:
    verdict = _Verdict(True, "Paused", f"nothing is changed while the annotation {PAUSE_ANNOTATION} is true")
    return _with_condition(remap, _condition(remap, _PAUSED, verdict, now))


def stuck_deleting(remap: Remap, problem: Problem, now: str) -> Json:
    way_out = "to go on without deleting them, set spec.deletionPolicy to Retain"
    cause = problem.message[: LONGEST_MESSAGE // 2]  # which leaves room for the way out
    verdict = _Verdict(False, problem.reason, f"can't delete the topics: {cause}; {way_out}")
    return _with_condition(remap, _condition(remap, "Ready", verdict, now))


def news(before: Json, after: Json) -> list[Event]:
    """An Event each time `Ready` says something new, and for a pause. A retry that fails alike has none."""
    events = []
    for kind in ("Ready", _PAUSED):
        old, new = _find(before, kind), _find(after, kind)
        if new and (new["reason"], new["message"]) != (old.get("reason"), old.get("message")):
            is_fine = new["status"] == "True" or new["reason"] in _IN_PROGRESS
            events.append(Event("Normal" if is_fine else "Warning", new["reason"], new["message"]))
    return events


def is_ready(status: Json) -> bool:
    return _find(status, "Ready").get("status") == "True"


def has_rolled_out(deployment: Json | None) -> bool:
    return _rollout(deployment).holds


def has_stopped(deployment: Json) -> bool:
    """Whether it will start no more pods. Its last ones may still be terminating."""
    return deployment["spec"]["replicas"] == 0 and _rollout(deployment).holds


def _availability(deployment: Json | None) -> _Verdict:
    if deployment is None:
        return _Verdict(False, "NotDeployed", "the proxy is deployed once the topics are in place")
    if deployment["spec"]["replicas"] == 0:
        return _Verdict(True, "SidecarsOnly", "no replicas are asked for")
    if deployment["status"].get("availableReplicas"):
        return _Verdict(True, "Available", "at least one replica is serving")
    return _stalled(deployment) or _Verdict(False, "Starting", "no replica is ready yet")


def _rollout(deployment: Json | None) -> _Verdict:
    if deployment is None:
        return _availability(deployment)
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    if status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == {wanted}:
        return _Verdict(True, "RolledOut", "")
    return _stalled(deployment) or _Verdict(False, "RollingOut", "not every replica is up to date and ready")


def _stalled(deployment: Json) -> _Verdict | None:
    status = deployment["status"]
    if status.get("observedGeneration") == deployment["metadata"]["generation"]:
        for kind, when_stalled in (("ReplicaFailure", "True"), ("Progressing", "False")):
            if (condition := _find(status, kind)).get("status") == when_stalled:
                return _Verdict(False, "RolloutStalled", condition["message"])
    return None


def _condition(remap: Remap, kind: str, verdict: _Verdict, now: str) -> Json:
    earlier, status = _find(remap.status, kind), str(verdict.holds)
    return {
        "type": kind,
        "status": status,
        "reason": verdict.reason,
        "message": verdict.message[:LONGEST_MESSAGE],
        "observedGeneration": remap.metadata["generation"],
        "lastTransitionTime": earlier["lastTransitionTime"] if earlier.get("status") == status else now,
    }


def _with_condition(remap: Remap, condition: Json) -> Json:
    conditions = {each["type"]: each for each in (*remap.status.get("conditions", ()), condition)}
    return remap.status | {"conditions": list(conditions.values())}


def _find(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})
