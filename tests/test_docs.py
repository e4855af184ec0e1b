import re
from pathlib import Path

import pytest

from livesmith.commands.table import COMMANDS
from livesmith_contracts.codes import FailureCategory, ReasonCode, SkipReason
from livesmith_reporter.api.registry import OPERATIONS
from livesmith_runtime.settings import Settings
from tests.support.readme import commands_to_protect_a_host

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_manual_names_every_setting_command_and_code():
    manual = "".join(page.read_text() for page in PAGES)
    names = [f"LIVESMITH_{name.upper()}" for name in Settings.model_fields]
    names += COMMANDS
    names += [*ReasonCode, *FailureCategory, *SkipReason]
    assert [name for name in names if f"`{name}" not in manual] == []


def test_the_table_of_operations_has_each_with_its_tool():
    rows = (ROOT / "docs/api.md").read_text().partition("\n## Operations\n")[2].splitlines()
    for each in OPERATIONS:
        ending = each.path.rpartition("/")[2]
        names = (f"/v1{each.path}`", f"…/{ending}`", *[f"`{each.name}`"] * each.reads)
        found = [row for row in rows if names[0] in row or names[1] in row]
        assert any(all(tool in row for tool in names[2:]) for row in found), each.name


def test_the_readme_protects_a_host_in_five_commands():
    """`make test-hosts` runs them."""
    commands = commands_to_protect_a_host()
    assert len(commands) == 5 and not re.search(r";|&&|\$\(", "".join(commands))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_to_a_section_finds_its_heading():
    assert [
        (page.name, name, anchor)
        for page in PAGES
        for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / (name or page.name))
    ] == []
