"""These tests also run on the oldest supported releases, which lack some features."""

from parapet.integrations._versions import is_before


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "since(package, version, feature, case=''): older releases lack the feature, so deselect the test, or its cases whose id holds `case`",
    )


def lacks_its_feature(item):
    return any(
        mark.kwargs.get("case", "") in item.name and is_before(*mark.args[:2])
        for mark in item.iter_markers("since")
    )


def pytest_collection_modifyitems(config, items):
    if left_out := [item for item in items if lacks_its_feature(item)]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
