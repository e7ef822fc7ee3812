"""These tests also run on the oldest supported releases, which lack some features."""

from parapet.integrations._versions import Installed


def pytest_configure(config):
    config.addinivalue_line("markers", "since(extra, version, feature): older releases lack the feature")


def lacks_its_feature(item):
    return any(Installed(mark.args[0]).is_before(mark.args[1]) for mark in item.iter_markers("since"))


def pytest_collection_modifyitems(config, items):
    if left_out := [item for item in items if lacks_its_feature(item)]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
