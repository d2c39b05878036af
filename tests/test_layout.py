from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_package_has_more_than_eight_modules_at_its_top():
    modules = (path for top in ("protocol", "agent", "server", "lab", "cli") for path in (ROOT / top).rglob("*.py"))
    sizes = Counter(path.parent for path in modules if not path.name.startswith("__"))
    assert len(sizes) > 30
    assert [folder for folder, size in sizes.items() if size > 8] == []
