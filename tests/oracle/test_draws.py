"""The oracle draws every translated API, in each version, with more than one value in each field."""

from collections import defaultdict

import pytest

from kremap.handlers.table import HANDLERS
from kremap.wire.api import Api
from tests.oracle import codec
from tests.oracle.draws import Dice
from tests.oracle.model import Model, Session
from tests.oracle.program import deck
from tests.oracle.scene import Names

TRANSLATED = [api for api, handler in sorted(HANDLERS.items()) if handler.treatment == "translated"]

# The fields that keep one value, and why.
NOT_DRAWN = {}


def paths_of(schema, path=""):
    for field in codec.fields_of(schema):
        yield path + field.name
        yield from paths_of(field.structure, f"{path}{field.name}.") if field.structure else ()


@pytest.mark.parametrize("api", TRANSLATED, ids=lambda api: api.label)
def test_every_version_and_field_is_drawn(api):
    model = Model(Names("run"))
    model.uses_transactions = True
    model.members[model.names.consumer_groups[0]] = 2, []
    dice, cards = Dice(1, model), deck(transactions=True)
    for version in HANDLERS[api].versions:
        assert (api, version) in cards
        schema, values = codec.request_schema(api, version), defaultdict(set)
        for _ in range(300):
            model.session = dice.choice([None, Session(1, version)])
            for path, field, structure in codec.places(schema, dice.request(api, version)):
                values[path].add(repr(structure[field.name]))
        fixed = {path for path in paths_of(schema) if len(values[path]) < 2}
        assert fixed == {path for path in paths_of(schema) if (api, path) in NOT_DRAWN}, version


def test_a_request_that_leaves_out_a_field_cannot_be_sent():
    with pytest.raises(KeyError, match="key_type"):
        codec.fitted(codec.request_schema(Api.FIND_COORDINATOR, 1), {"key": "group"})
