"""The broker checks ACLs on the name that holds the data, so a switch needs the same on both."""

from typing import NamedTuple

from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap_pipeline.errors import JobFailed

_ANY, _ALL, _MATCHING, _ALLOW = 1, 2, 2, 3
_OPERATIONS = {
    2: "All",
    3: "Read",
    4: "Write",
    5: "Create",
    6: "Delete",
    7: "Alter",
    8: "Describe",
    10: "DescribeConfigs",
    11: "AlterConfigs",
}


class _Acl(NamedTuple):
    principal: str
    host: str
    operation: int
    permission: int

    def covers(self, other: "_Acl") -> bool:
        return (
            self.principal in (other.principal, "User:*")
            and self.host in (other.host, "*")
            and self.operation in (other.operation, _ALL)
            and self.permission == other.permission
        )

    def __str__(self) -> str:
        verb = "allow" if self.permission == _ALLOW else "deny"
        origin = "" if self.host == "*" else f" from {self.host}"
        return f"{verb} {self.principal} {_OPERATIONS.get(self.operation, self.operation)}{origin}"


async def require_same_acls(cluster: Cluster, old: str, new: str) -> None:
    """It takes Describe on the cluster, which also shows that no group is hidden from the job."""
    before, after = await _acls(cluster, old), await _acls(cluster, new)
    if missing := sorted(acl for acl in before if not any(each.covers(acl) for each in after)):
        raise JobFailed(f"{new} lacks these ACLs of {old}: {'; '.join(map(str, missing))}")


async def _acls(cluster: Cluster, topic: str) -> set[_Acl]:
    """Those that apply to it: by its name, by a prefix, or to all topics."""
    asked = {
        "resource_type_filter": requests.TOPIC_RESOURCE,
        "resource_name_filter": topic,
        "pattern_type_filter": _MATCHING,
        "operation": _ANY,
        "permission_type": _ANY,
    }
    answer = await (await cluster.any_connection()).call(Api.DESCRIBE_ACLS, asked)
    if answer.error_code == ErrorCode.security_disabled:
        return set()
    requests.check(answer.error_code, f"listing the ACLs of {topic}")
    return {
        _Acl(each.principal, each.host, each.operation, each.permission_type)
        for resource in answer.resources
        for each in resource.acls
    }
