"""The manual holds together: links lead somewhere, and no page is out of reach."""

import re
import tempfile
import unittest
from pathlib import Path

from tests.support.manual import FENCE, PAGES, ROOT, snippets


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    return [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


class Manual(unittest.TestCase):
    def test_every_link_leads_somewhere(self):
        for page in PAGES:
            with self.subTest(str(page.relative_to(ROOT))):
                self.assertEqual(broken_links(page), [])

    def test_a_missing_file_or_heading_is_noticed(self):
        page = Path(self.enterContext(tempfile.TemporaryDirectory())) / "a.md"
        page.write_text("# Only `/v1`\n[1](#only-v1) [`2`](b.md) [3](a.md#note)\n```sh\n# note\n```\n")
        self.assertEqual(broken_links(page), ["b.md#", "a.md#note"])

    def test_every_page_can_be_reached_from_the_readme(self):
        reached = [ROOT / "README.md"]
        for page in reached:
            reached += {path for path, _ in links(page) if path in PAGES and path not in reached}
        self.assertEqual(set(reached), set(PAGES))

    def test_every_page_that_the_code_names_exists(self):
        sources = [
            path for folder in ("", "adapter_*/**/", "lab/", "bench/") for path in ROOT.glob(f"{folder}*.py")
        ]
        named = {
            name
            for path in sources
            for name in re.findall(r"(?<![/\w])docs/[\w/]+\.md", path.read_text("utf-8"))
        }
        self.assertIn("docs/errors.md", named)
        self.assertEqual([name for name in named if not (ROOT / name).exists()], [])

    def test_a_snippet_that_is_left_to_another_test_is_on_a_page_that_it_reads(self):
        for page in PAGES:
            marked = [each.run_by for each in snippets(page) if each.run_by]
            self.assertEqual(len(marked), page.read_text("utf-8").count("<!-- run by"), page)
            for runner in {re.split("[ ,;:]", mark)[0] for mark in marked} - {"hand"}:
                with self.subTest(page=page.name, runner=runner):
                    source = (ROOT / runner).read_text("utf-8")
                    self.assertTrue(page.name in source or not runner.endswith(".py"))

    def test_every_snippet_says_what_language_it_is_in(self):
        """One that does not would be passed over by the test that runs them."""
        known = ("python", "sh", "console", "text", "json", "yaml")
        self.assertEqual(
            [each for page in PAGES for each in snippets(page) if each.language not in known], []
        )
