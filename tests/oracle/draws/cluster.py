"""Finding brokers, and logging in."""

from kremap.wire.api import Api
from tests.oracle.draws.dice import draws
from tests.security.secured import plain_token


@draws(Api.API_VERSIONS)
def api_versions(dice, version):
    return {
        "client_software_name": dice.mostly("oracle", "no spaces", "", but=0.3),
        "client_software_version": dice.mostly("1.0", "-", but=0.2),
    }


@draws(Api.FIND_COORDINATOR)
def find_coordinator(dice, version):
    def key():
        return dice.choice([dice.group(), *dice.model.names.transactional_ids])

    return {
        "key": key(),
        "key_type": dice.mostly(dice.randrange(2), 3, -1),
        "coordinator_keys": dice.some(key),
    }


@draws(Api.DESCRIBE_CLUSTER)
def describe_cluster(dice, version):
    return {
        "include_cluster_authorized_operations": dice.flag(),
        "endpoint_type": dice.mostly(1, 0, 2, but=0.3),
        "include_fenced_brokers": dice.flag(),
    }


@draws(Api.SASL_HANDSHAKE, 2)
def sasl_handshake(dice, version):
    return {"mechanism": dice.mostly("PLAIN", "SCRAM-SHA-256", "GSSAPI", "plain", but=0.4)}


@draws(Api.SASL_AUTHENTICATE, 2)
def sasl_authenticate(dice, version):
    wrong = plain_token("alice", "wrong"), b"", b"\0\0", b"\xff\0alice\0x"
    return {"auth_bytes": dice.mostly(plain_token(dice.choice(["alice", "bob"])), *wrong, but=0.4)}
