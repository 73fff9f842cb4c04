"""One pass over one resource: check the spec, provision its topics, apply its objects, write its status.

A pass starts from what the API server and Kafka say, so it can be killed or repeated at any point. A spec
takes effect only once all of it works. Until then the objects are kept as the last good spec has them.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from kremap_operator import claims, credentials, manifests, metrics, provisioning, proxy_config, status
from kremap_operator.api import Api, ApiError
from kremap_operator.credentials import Credentials
from kremap_operator.pods import Image
from kremap_operator.provisioning import Report
from kremap_operator.remap import FINALIZER, Json, Problem, Remap, Serving
from kremap_operator.status import Event

_log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 60
_MIGRATION_SECONDS = 15  # between looks at Kafka, while a phase may change
_UPGRADE_RETRY_SECONDS = 15
_STOPPING_SECONDS = 3  # between looks at the pods that a deletion waits for


@dataclass(frozen=True)
class Options:
    image: Image
    poll_seconds: float  # between passes, which is how a changed Secret is noticed
    resync_seconds: float  # between looks at Kafka, while all is well


class Backoff:
    """Waits of 1, 2, 4, … seconds, up to a minute."""

    def __init__(self) -> None:
        self._seconds = 0.5

    def next(self) -> float:
        self._seconds = min(2 * self._seconds, _LONGEST_BACKOFF_SECONDS)
        return self._seconds


class Reconciler:
    """Reconciles one resource. What it remembers between passes only saves work."""

    def __init__(self, api: Api, options: Options, namespace: str, name: str, uid: str) -> None:
        self._api, self._options = api, options
        self._namespace, self._name, self._uid = namespace, name, uid
        self._asked: object = None  # the inputs of `_report`
        self._report = Report([])
        self._kafka_backoff = Backoff()
        self._kafka_due = 0.0
        self._spec_backoff = Backoff()  # for what is wrong before Kafka is asked
        self._spec_due = 0.0
        self._upgrading: Problem | None = None
        self._upgrade_due = 0.0
        self._applied: dict[str, tuple[Json, str]] = {}  # by kind, a manifest and the version that it made

    def run(self) -> float | None:
        """Returns the seconds until the next pass is due, or None once the resource is gone."""
        remap = self._api.get_remap(self._namespace, self._name)
        if remap is None or remap.uid != self._uid:
            return None
        finalizers = remap.metadata.get("finalizers", [])
        if FINALIZER in finalizers and not remap.deletes_topics:
            self._release(remap)
        elif remap.is_paused:
            self._publish(remap, status.paused(remap, _now()))
        elif remap.is_deleted:
            return self._finalize(remap) if FINALIZER in finalizers else self._options.poll_seconds
        elif remap.deletes_topics and FINALIZER not in finalizers:
            self._api.set_finalizers(remap, [*finalizers, FINALIZER])
        else:
            self._converge(remap)
        waits = (due - time.monotonic() for due in (self._kafka_due, self._spec_due, self._upgrade_due))
        return min([self._options.poll_seconds, *(wait for wait in waits if wait > 0)])

    def _converge(self, remap: Remap) -> None:
        serving, problem = self._choose(remap)
        deployment = None
        try:
            if serving:
                *_, deployment = [self._apply(remap, manifest) for manifest in self._desired(remap, serving)]
        except Problem as refusal:
            problem = problem or refusal
            deployment = self._api.get("apps/v1", "Deployment", remap.namespace, remap.child_name)
        upgrading = self._raise_level(remap) if not problem and status.has_rolled_out(deployment) else None
        found = status.summarise(
            remap, problem=problem, serving=serving, deployment=deployment, now=_now(), upgrading=upgrading
        )
        found |= status.totals(self._report.rows if self._asked else remap.status.get("topics", []))
        if cluster_id := self._report.cluster_id or remap.status.get("clusterId"):
            found["clusterId"] = cluster_id
        if level := self._report.format_level or remap.status.get("formatLevel"):
            found["formatLevel"] = level
        self._publish(remap, found)

    def _raise_level(self, remap: Remap) -> Problem | None:
        """Returns why the format level is not yet that of the spec."""
        wanted = remap.spec.get("formatLevel", 0)
        if wanted <= (self._report.format_level or 0):
            return None
        if self._upgrading is None or time.monotonic() >= self._upgrade_due:
            try:
                wait = provisioning.raise_level(remap, self._credentials(remap))
                self._upgrading = Problem("Upgrading", f"the format level {wanted} has been announced")
            except Problem as problem:
                wait, self._upgrading = _UPGRADE_RETRY_SECONDS, problem
            self._upgrade_due = time.monotonic() + wait
            if not wait:
                self._report.format_level, self._upgrading = wanted, None
        return self._upgrading

    def _choose(self, remap: Remap) -> tuple[Serving | None, Problem | None]:
        """What to serve, and if that isn't the spec, why."""
        last_good = remap.serving
        try:
            secrets = self._credentials(remap)
            candidate = Serving(remap.spec, secrets.files, secrets.version)
            if candidate != last_good:
                self._rehearse(remap, candidate)
        except Problem as problem:
            self._spec_due = time.monotonic() + self._spec_backoff.next()
            return _scaled(last_good, remap), problem
        self._spec_backoff = Backoff()
        report = self._provision(remap, secrets)
        if report.problem is None:
            return candidate, None
        reached_as_before = last_good and report.cluster_id and last_good.spec["kafka"] == remap.spec["kafka"]
        if last_good and reached_as_before and last_good.files == secrets.files:
            last_good = replace(last_good, secrets_version=secrets.version)  # Kafka has accepted them
        return _scaled(last_good, remap), report.problem

    def _credentials(self, remap: Remap) -> Credentials:
        return credentials.gather(remap.spec, partial(self._api.get, "v1", "Secret", remap.namespace))

    def _desired(self, remap: Remap, serving: Serving) -> list[Json]:
        return manifests.desired(remap, serving, self._options.image)

    def _rehearse(self, remap: Remap, candidate: Serving) -> None:
        """Has the proxy's model and the API server judge a spec before anything is changed for it."""
        proxy_config.check(remap, candidate)
        for manifest in self._desired(remap, candidate):
            self._write(manifest, self._own_object(remap, manifest), dry_run=True)

    def _provision(self, remap: Remap, secrets: Credentials) -> Report:
        asked = (
            remap.spec["kafka"],
            remap.spec["topics"],
            remap.spec.get("maxVirtualPartitions"),
            secrets.version,
        )
        if asked == self._asked and time.monotonic() < self._kafka_due:
            return self._report
        if asked != self._asked or not self._report.problem:
            self._kafka_backoff = Backoff()
        report = provisioning.provision_topics(remap, secrets, self._api.list_remaps)
        self._asked, self._report = asked, report
        wait = self._kafka_backoff.next() if report.problem else self._options.resync_seconds
        if report.awaits_migration:
            wait = min(wait, _MIGRATION_SECONDS)
        self._kafka_due = time.monotonic() + wait
        metrics.PROVISIONS.labels(report.problem.reason if report.problem else "Provisioned").inc()
        if report.changes:
            self._announce(remap, Event("Normal", "TopicsChanged", "; ".join(report.changes)))
        return report

    def _apply(self, remap: Remap, manifest: Json) -> Json:
        live = self._own_object(remap, manifest)
        if live and self._applied.get(manifest["kind"]) == (manifest, live["metadata"]["resourceVersion"]):
            return live
        applied = self._write(manifest, live, dry_run=False)
        self._applied[manifest["kind"]] = manifest, applied["metadata"]["resourceVersion"]
        if live is None:
            self._announce(remap, Event("Normal", "Created", f"created the {_title(manifest)}"))
        return applied

    def _own_object(self, remap: Remap, manifest: Json) -> Json | None:
        live = self._api.get(manifest["apiVersion"], manifest["kind"], remap.namespace, remap.child_name)
        if live and not _is_own(remap, live):
            raise Problem("NameTaken", f"the {_title(manifest)} exists, and isn't this resource's")
        return live

    def _write(self, manifest: Json, live: Json | None, *, dry_run: bool) -> Json:
        try:
            if live:
                self._api.adopt_edits(live)
            return self._api.apply(manifest, dry_run=dry_run)
        except ApiError as error:
            if not _is_refusal(error):
                raise
            raise Problem("ObjectRefused", f"Kubernetes refuses the {_title(manifest)}: {error}") from None

    def _finalize(self, remap: Remap) -> float:
        if any(row.get("created") for row in remap.status.get("topics", ())):
            try:
                if obstacle := self._stop_serving(remap):
                    self._publish(remap, status.stuck_deleting(remap, Problem("Stopping", obstacle), _now()))
                    return min(self._options.poll_seconds, _STOPPING_SECONDS)
                deleted = provisioning.delete_own_topics(
                    remap, self._credentials(remap), self._api.list_remaps
                )
            except Problem as problem:
                self._publish(remap, status.stuck_deleting(remap, problem, _now()))
                return self._kafka_backoff.next()
            self._announce(
                remap, Event("Normal", "TopicsDeleted", f"deleted: {', '.join(deleted) or 'none'}")
            )
        self._release(remap)
        return self._options.poll_seconds

    def _stop_serving(self, remap: Remap) -> str | None:
        """Stops the proxies, and says what still serves: its clients would auto-create a deleted topic.

        Sidecars are only waited for, since their pods are not the operator's. The webhook admits no new ones.
        """
        others = claims.neighbours(remap, remap.status.get("clusterId", ""), self._api.list_remaps())
        if not claims.deletable(remap, others):
            return None
        deployment = self._api.get("apps/v1", "Deployment", remap.namespace, remap.child_name)
        if deployment and _is_own(remap, deployment):
            if deployment["spec"]["replicas"]:
                self._api.scale_to_zero(deployment)
            if not status.has_stopped(deployment):
                return "the proxies are stopping"
        pods = self._api.running_pods(remap)
        return (
            f"clients could create them again until these pods have ended: {', '.join(pods)}"
            if pods
            else None
        )

    def _release(self, remap: Remap) -> None:
        self._api.set_finalizers(remap, [each for each in remap.metadata["finalizers"] if each != FINALIZER])

    def _publish(self, remap: Remap, found: Json) -> None:
        if found != remap.status:
            for event in status.news(remap.status, found):
                self._announce(remap, event)
            self._api.write_status(remap, found)
        metrics.READY.labels(remap.namespace, remap.name).set(status.is_ready(found))

    def _announce(self, remap: Remap, event: Event) -> None:
        level = logging.WARNING if event.kind == "Warning" else logging.INFO
        _log.log(level, "%s: %s: %s", remap, event.reason, event.message)
        with suppress(ApiError):  # a namespace that is being deleted takes no Events
            self._api.post_event(remap, event, _now())


def _is_own(remap: Remap, live: Json) -> bool:
    """An object that lost its owner reference, as in a restore from backup, is known by its labels."""
    owners = [owner["uid"] for owner in live["metadata"].get("ownerReferences", ())]
    return (
        remap.uid in owners or manifests.selector(remap).items() <= live["metadata"].get("labels", {}).items()
    )


def _scaled(last_good: Serving | None, remap: Remap) -> Serving | None:
    """Scaling goes on whatever else is wrong, unless the last good spec is good for sidecars only."""
    if last_good is None:
        return None
    proxy = last_good.spec["proxy"] | {"replicas": remap.spec["proxy"]["replicas"]}
    scaled = replace(last_good, spec=last_good.spec | {"proxy": proxy})
    try:
        proxy_config.check(remap, scaled)
    except Problem:
        return last_good
    return scaled


def _is_refusal(error: ApiError) -> bool:
    """The API server reports a field that its schema lacks as an internal error."""
    refusals = HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY
    return error.status in refusals or "failed to create typed patch object" in str(error)


def _title(manifest: Json) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
