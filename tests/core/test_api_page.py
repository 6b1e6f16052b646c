"""docs/api.md agrees with the package."""

import inspect
import re
from pathlib import Path

import irisrcnn

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")


def test_every_exported_name_is_documented():
    assert [name for name in irisrcnn.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []


def test_every_documented_member_exists():
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## )", PAGE, re.DOTALL | re.MULTILINE))
    assert len(sections) == 7
    for class_name, text in sections.items():
        cls = getattr(irisrcnn, class_name)
        members = {*dir(cls), *inspect.signature(cls).parameters}
        first_cells = re.findall(r"^\| (`.*?`) \|", text.partition("| Name |")[2], re.MULTILINE)
        documented = set(re.findall(r"`(?:with )?(?:Gallery\.)?(\w+)", " ".join(first_cells)))
        assert documented and documented <= members, class_name
