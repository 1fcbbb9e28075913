"""What QGIS's settings say about the engine: its Python, its cluster, and the proxy."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from qgis.core import QgsApplication, QgsNetworkAccessManager, QgsSettings
from qgis.PyQt.QtNetwork import QNetworkProxy

from ..errors import WhymapError
from .assets import tr
from .installer import installed_python

PYTHON, SCHEDULER = "WHYMAP_PYTHON", "WHYMAP_SCHEDULER"


def processing_setting(name: str) -> str:
    return str(QgsSettings().value(f"Processing/Configuration/{name}") or "").strip()


def engine_home() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath()) / "whymap"


def chosen_python() -> str | None:
    """An interpreter that the user named, which wins over the one that the set-up made."""
    return os.environ.get(PYTHON) or processing_setting(PYTHON) or None


def has_engine() -> bool:
    return bool(chosen_python() or installed_python(engine_home()))


def engine_python() -> str:
    if not has_engine():
        raise WhymapError(
            tr(
                "Whymap's engine is not set up: open Plugins > Whymap > Set up, or run "
                "whymap:setup."
            )
        )
    return chosen_python() or str(installed_python(engine_home()))


def proxy_variables() -> dict[str, str]:
    """QGIS's proxy as pip and uv read it. They find a system proxy by themselves."""
    manager, kinds = QgsNetworkAccessManager.instance(), QNetworkProxy.ProxyType
    proxy = manager.fallbackProxy()
    if not proxy.hostName() or proxy.type() in (kinds.NoProxy, kinds.DefaultProxy):
        return {}
    scheme = "socks5" if proxy.type() == kinds.Socks5Proxy else "http"
    login = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
    address = f"{scheme}://{login}{proxy.hostName()}:{proxy.port()}"
    variables = {"http_proxy": address, "https_proxy": address}
    if hosts := [url.split("://")[-1].split("/")[0] for url in manager.noProxyList() if url]:
        variables["no_proxy"] = ",".join(hosts)
    return {**variables, **{name.upper(): value for name, value in variables.items()}}
