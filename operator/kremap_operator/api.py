"""The Kubernetes API, in plain dicts."""

import json
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from kubernetes import client, config, dynamic

from kremap_operator.remap import API_VERSION, KIND, REMAP_LABEL, Json, Remap
from kremap_operator.status import LONGEST_MESSAGE, Event

FIELD_MANAGER = "kremap-operator"

_TIMEOUT_SECONDS = 30
# A restart, a label or an annotation by hand is not drift.
_TOLERATED_MANAGERS = ("kubectl-rollout", "kubectl-label", "kubectl-annotate")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, namespaces: Sequence[str]) -> None:
        """Logs in as the pod's service account, or else as `KUBECONFIG` says. No namespaces means all."""
        try:
            config.load_incluster_config()
        except config.ConfigException:
            config.load_kube_config()
        self._namespaces = namespaces
        self._client = dynamic.DynamicClient(client.ApiClient(), discoverer=lambda *_: None)

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        try:
            return self._request("get", f"{_collection(api_version, kind, namespace)}/{name}")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def get_remap(self, namespace: str, name: str) -> Remap | None:
        body = self.get(API_VERSION, KIND, namespace, name)
        return Remap(body) if body else None

    def list_remaps(self) -> list[Remap]:
        paths = [_collection(API_VERSION, KIND, namespace) for namespace in self._namespaces or [""]]
        return [Remap(body) for path in paths for body in self._request("get", path)["items"]]

    def running_pods(self, remap: Remap) -> list[str]:
        """The names of a resource's proxies, and of the pods that have its sidecar, until they have ended."""
        pods = self._request(
            "get",
            _collection("v1", "Pod", remap.namespace),
            label_selector=f"{REMAP_LABEL}={remap.name}",
            field_selector="status.phase!=Succeeded,status.phase!=Failed",
        )
        return sorted(pod["metadata"]["name"] for pod in pods["items"])

    def scale_to_zero(self, deployment: Json) -> None:
        self._patch(deployment, spec={"replicas": 0})

    def apply(self, manifest: Json, *, subresource: str = "", dry_run: bool = False) -> Json:
        return self._request(
            "patch",
            _path(manifest) + subresource,
            manifest,
            content_type="application/apply-patch+yaml",
            field_manager=FIELD_MANAGER,
            force_conflicts="true",
            dry_run="All" if dry_run else None,
            query_params=[("fieldValidation", "Strict")],
        )

    def adopt_edits(self, live: Json) -> None:
        """Makes the fields that were set with kubectl the operator's, so that its next apply removes them."""
        managers = live["metadata"].get("managedFields", [])
        edits = [entry for entry in managers if _is_edit(entry)]
        applied = (entry for entry in managers if entry["operation"] == "Apply")
        ours = next((entry for entry in applied if entry["manager"] == FIELD_MANAGER), None)
        if edits and ours:
            for edit in edits:
                ours["fieldsV1"] = _union(ours["fieldsV1"], edit["fieldsV1"])
            self._patch(live, managedFields=[entry for entry in managers if not _is_edit(entry)])

    def set_finalizers(self, remap: Remap, finalizers: list[str]) -> None:
        self._patch(remap.body, finalizers=finalizers)

    def write_status(self, remap: Remap, status: Json) -> None:
        metadata = {"name": remap.name, "namespace": remap.namespace, "uid": remap.uid}
        manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        self.apply(manifest, subresource="/status")

    def post_event(self, remap: Remap, event: Event, now: str) -> None:
        body = {
            "metadata": {"generateName": f"{remap.name}-"},
            "involvedObject": remap.reference | {"namespace": remap.namespace},
            "type": event.kind,
            "reason": event.reason,
            "message": event.message[:LONGEST_MESSAGE],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._request("post", _collection("v1", "Event", remap.namespace), body)

    def _patch(self, live: Json, spec: Json | None = None, **metadata: Any) -> None:
        """Fails if the object changed since it was read, and so never undoes someone else's change."""
        patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], **metadata}}
        patch |= {"spec": spec} if spec else {}
        content_type = "application/merge-patch+json"
        self._request("patch", _path(live), patch, content_type=content_type, field_manager=FIELD_MANAGER)

    def _request(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        try:
            response = self._client.request(
                method, path, body, serialize=False, _request_timeout=_TIMEOUT_SECONDS, **options
            )
        except dynamic.exceptions.DynamicApiError as error:
            raise ApiError(error.status, _message(error.body) or error.reason) from None
        return dict(json.loads(response.data))


def _collection(api_version: str, kind: str, namespace: str) -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind.lower()}s"


def _path(manifest: Json) -> str:
    metadata = manifest["metadata"]
    return (
        f"{_collection(manifest['apiVersion'], manifest['kind'], metadata['namespace'])}/{metadata['name']}"
    )


def _message(body: str | bytes | None) -> str | None:
    try:
        return str(json.loads(body or "")["message"])
    except (ValueError, KeyError):
        return None


def _is_edit(entry: Json) -> bool:
    manager = entry["manager"]
    return manager.startswith("kubectl") and manager not in _TOLERATED_MANAGERS and "subresource" not in entry


def _union(left: Json, right: Json) -> Json:
    return {key: _union(left.get(key, {}), right.get(key, {})) for key in left | right}
