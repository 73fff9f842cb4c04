"""Who may do what. SASL passes through the replicas, so Kafka's authorizer judges each client."""

from kremap.wire.api import Api
from tests.support.raw import Raw
from tests.support.waiting import eventually

PROXY, APPLICATION, NEWCOMER = USERS = "kremap", "application", "newcomer"

_RESOURCES = {"topic": 2, "group": 3, "cluster": 4, "transaction": 5}
_OPERATIONS = {"READ": 3, "WRITE": 4, "CREATE": 5, "DESCRIBE": 8, "DESCRIBE_CONFIGS": 10}
_LITERAL, _PREFIXED, _ALLOW = 3, 4, 3

# The proxy has the least ACLs of docs/security.md. A name that ends in `-*` or `_*` is a prefix.
_ACLS = [
    (PROXY, "topic", "_kremap_*", "READ WRITE CREATE DESCRIBE_CONFIGS"),
    (PROXY, "topic", "chaos-*", "READ DESCRIBE_CONFIGS"),
    (PROXY, "transaction", "*", "WRITE"),
    (PROXY, "group", "*", "DESCRIBE"),
    (PROXY, "cluster", "kafka-cluster", "DESCRIBE_CONFIGS"),
    (APPLICATION, "topic", "chaos-*", "CREATE READ WRITE"),
    (APPLICATION, "group", "chaos-*", "READ"),
    (APPLICATION, "transaction", "chaos-*", "WRITE"),
]


def password_of(user):
    return f"{user}-s3cret"


def broker_settings(listeners):
    """Brokers and the tests' own tools use the plain listener, as the superuser."""
    users = " ".join(f'user_{user}="{password_of(user)}"' for user in USERS)
    login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    return {f"listener.name.{each.name.lower()}.plain.sasl.jaas.config": login for each in listeners} | {
        "sasl.enabled.mechanisms": "PLAIN",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }


def grant_usual_rights(kafka):
    for acl in _ACLS:
        allow(kafka, *acl)
    for port in kafka.ports.values():
        with Raw(f"{kafka.bootstrap.partition(':')[0]}:{port}") as broker:
            eventually(lambda broker=broker: _count_acls(broker) == sum(len(acl[3].split()) for acl in _ACLS))


def allow(kafka, user, kind, name, operations):
    is_prefix = name.endswith(("-*", "_*"))
    acl = {
        "resource_type": _RESOURCES[kind],
        "resource_name": name[:-1] if is_prefix else name,
        "resource_pattern_type": _PREFIXED if is_prefix else _LITERAL,
        "principal": f"User:{user}",
        "host": "*",
        "permission_type": _ALLOW,
    }
    rows = [acl | {"operation": _OPERATIONS[each]} for each in operations.split()]
    with Raw(kafka.bootstrap) as direct:
        eventually(
            lambda: not any(row.error_code for row in direct.call(Api.CREATE_ACLS, 3, creations=rows).results)
        )


def _count_acls(broker):
    anything = dict.fromkeys(
        ("resource_type_filter", "pattern_type_filter", "operation", "permission_type"), 1
    )
    anyone = dict.fromkeys(("principal_filter", "resource_name_filter", "host_filter"))
    return sum(len(each.acls) for each in broker.call(Api.DESCRIBE_ACLS, 3, **anything, **anyone).resources)


class LoggedIn(Raw):
    def __init__(self, address, user=APPLICATION):
        super().__init__(address)
        self._user = user
        token = f"\0{user}\0{password_of(user)}".encode()
        try:
            if error := (
                self.call(Api.SASL_HANDSHAKE, 1, mechanism="PLAIN").error_code
                or self.call(Api.SASL_AUTHENTICATE, 2, auth_bytes=token).error_code
            ):
                raise AssertionError(f"{user} has the right password, and got {error!r}")
        except BaseException:
            self.close()
            raise

    def another(self, address):
        return LoggedIn(address, self._user)
