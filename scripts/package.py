"""Write the plugin's zip to dist/."""

from __future__ import annotations

import configparser
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FILES = ("*.py", "metadata.txt", "LICENSE", "README.md", "CHANGELOG.md", "docs/*.md")
FOLDERS = ("catalog", "engine", "models", "plugin", "processing", "resources")
MOST_BYTES = 25_000_000
REQUIRED = ("author", "email", "repository", "tracker", "homepage")


def metadata() -> configparser.SectionProxy:
    parser = configparser.ConfigParser()
    parser.read(ROOT / "metadata.txt", "utf-8")
    return parser["general"]


def build(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    target = folder / f"whymap-{metadata()['version']}.zip"
    patterns = [*FILES, *(f"{name}/**/*" for name in FOLDERS)]
    with zipfile.ZipFile(target, "w") as archive:
        for path in sorted(path for pattern in patterns for path in ROOT.glob(pattern)):
            name = path.relative_to(ROOT)
            if path.is_file() and not any(p.startswith((".", "__pycache__")) for p in name.parts):
                entry = zipfile.ZipInfo(f"whymap/{name.as_posix()}")
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    if target.stat().st_size > MOST_BYTES:
        raise SystemExit(f"{target} is larger than the {MOST_BYTES:,} bytes that QGIS allows.")
    return target


if __name__ == "__main__":
    written = build(ROOT / "dist")
    print(f"{written.relative_to(ROOT)}: {written.stat().st_size:,} bytes")
    if missing := [name for name in REQUIRED if not metadata().get(name)]:
        print(f"Before publishing, fill in {', '.join(missing)} in metadata.txt.")
