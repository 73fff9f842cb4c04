"""All fuzz targets, by name."""

import traceback

from tests.fuzz.harness import core, logins, protocol, records, settings, stored

TARGETS = (
    protocol.TARGETS | records.TARGETS | stored.TARGETS | settings.TARGETS | logins.TARGETS | core.TARGETS
)


def unexpected_error(name, data):
    """The traceback, if a target raises anything but its documented refusals."""
    try:
        TARGETS[name].accepts(data)
    except Exception:
        return traceback.format_exc()
    return None
