from qgis import core, utils


def test_unloading_leaves_nothing_and_the_plugin_loads_again():
    registry = core.QgsApplication.processingRegistry()
    assert utils.unloadPlugin("whymap")
    assert registry.providerById("whymap") is None
    assert not any("Whymap" in action.text() for action in utils.iface.pluginMenu().actions())
    assert utils.loadPlugin("whymap") and utils.startPlugin("whymap")
    assert len(registry.providerById("whymap").algorithms()) == 13
