"""The hooks of `make docs`, which add a reference entry for each name in tests/public_api.txt.

The site has the layout of the repository, so that a link works both there and on GitHub.
"""

import collections
import functools
import inspect
import logging
import re
import sys
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))
import tfext  # noqa: E402

SOURCES = ["*.md", "LICENSE", "docs/*.*", "examples/*.py", "benchmarks/*.py", "notebooks/*.ipynb"]
# A code block, a heading or a link, which stay as they are; or a name of ours in backticks.
NAME_IN_TEXT = re.compile(
    r"(?s:^```.*?^```)|^#.*|\[[^\[\]]*\][(\[]|`(?P<name>(?:tfext|fc)(?:\.\w+)+)(?:\([^`]*\))?`",
    re.MULTILINE,
)
KINDS = {getattr(inspect.Parameter, kind.name.upper()): kind for kind in griffe.ParameterKind}
log = logging.getLogger("mkdocs.manual")  # In strict mode, a warning fails the build.


def find(path):
    return functools.reduce(getattr, path.split(".")[1:], tfext)


def parent(path):
    return path.rpartition(".")[0]


PINNED = re.findall(r"^[\w.]+", (ROOT / "tests/public_api.txt").read_text("utf-8"), re.MULTILINE)
NAMES = {path: find(path) for path in ["tfext", "tfext.config", *PINNED]}
MODULES = sorted(path for path, value in NAMES.items() if inspect.ismodule(value))
CHILDREN = collections.defaultdict(list)
for path in NAMES:
    if path not in MODULES:
        CHILDREN[parent(path)].append(path)
# A method that several classes inherit is described once, at the class that is nearest to its base.
CLASSES = [path for path, value in NAMES.items() if inspect.isclass(value)]
DESCRIBED_AT = {}
for owner in sorted(CLASSES, key=lambda path: (len(NAMES[path].__mro__), len(path))):
    for path in CHILDREN[owner]:
        DESCRIBED_AT.setdefault(inspect.getattr_static(NAMES[owner], path.split(".")[-1]), path)


def entry(path, level):
    options = f"heading_level: {level}, show_root_full_path: {level < 3}"
    return f"::: {path}\n    options: {{{options}}}\n"


def class_entries(owner):
    inherited, undescribed = [], []
    for path in CHILDREN[owner]:
        name = path.split(".")[-1]
        home = DESCRIBED_AT[inspect.getattr_static(NAMES[owner], name)]
        if not NAMES[path].__doc__:
            undescribed.append(f"[](){{#{path}}}`{name}`")
        elif home != path:
            inherited.append(f"[](){{#{path}}}[`{name}`][{home}]")
        else:
            yield entry(path, 3)
    if inherited:
        yield f"Inherited: {', '.join(inherited)}.\n"
    if undescribed:
        yield f"As its base class describes them: {', '.join(undescribed)}.\n"


def reference_page(module):
    entries = [entry(module, 1)]
    for path in CHILDREN[module]:
        entries += [entry(path, 2), *class_entries(path)]
    return "\n".join(entries)


class AsInHelp(griffe.Extension):
    """Describes each name as `help` does. The source alone lacks the classes made at import."""

    def on_package(self, *, pkg, **_):
        for path, value in NAMES.items():
            if path in MODULES:
                continue
            name = path.split(".")[-1]
            if inspect.isclass(value):
                made = griffe.Class(name)
                for constructor in filter(inspect.isfunction, [value.__new__, value.__init__]):
                    made.set_member("__init__", function("__init__", constructor))
            else:
                made = function(name, value) if callable(value) else griffe.Attribute(name)
            pkg.set_member(path.removeprefix("tfext."), made)
            # Without a fence, Markdown takes `>>>` for a quotation.
            text = inspect.cleandoc(value.__doc__ or "")
            text = re.sub(r"^>>> (?:.+\n?)+", r"```pycon\n\g<0>\n```\n", text, flags=re.MULTILINE)
            made.docstring = griffe.Docstring(text, parent=made)


def function(name, value):
    def default(each):
        if each.default is each.empty:
            return None
        return getattr(each.default, "__name__", repr(each.default)).replace("<factory>", "...")

    parameters = [
        griffe.Parameter(each.name, kind=KINDS[each.kind], default=default(each))
        for each in inspect.signature(value).parameters.values()
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters))


def on_config(config):
    pages = [{module: f"reference/{module}.md"} for module in MODULES]
    config.nav.insert(-1, {"Reference": ["docs/reference.md", *pages]})


def on_files(files, config):
    paths = [path.relative_to(ROOT).as_posix() for each in SOURCES for path in ROOT.glob(each)]
    return Files(
        [
            *(file for file in files if file.src_dir != config.docs_dir),
            *(File(path, str(ROOT), config.site_dir, False) for path in paths),
            *(
                File.generated(config, f"reference/{module}.md", content=reference_page(module))
                for module in MODULES
            ),
        ]
    )


def on_page_markdown(markdown, page, **_):
    """Links each full name to its entry, and warns of one that does not exist."""

    def link(match):
        path = re.sub(r"^fc\.", "tfext.feature_column.", match["name"] or "")
        if path in NAMES:
            return f"[{match[0]}][{path}]"
        if path and page.file.name != "CHANGELOG":
            try:
                find(path)
            except AttributeError:
                log.warning(f"{page.file.src_uri} names {path}, which does not exist.")
        return match[0]

    return NAME_IN_TEXT.sub(link, markdown)


def on_post_build(config):
    """Warns of a public name without an entry, and of an entry that lacks an argument."""
    site = "".join(page.read_text("utf-8") for page in Path(config.site_dir).glob("reference/*"))
    entries = dict(re.findall(r' id="(tfext[\w.]*)"(.*?)(?= id="tfext|\Z)', site, re.DOTALL))
    for path, value in NAMES.items():
        if path not in entries:
            log.warning(f"The reference lacks {path}.")
        elif parent(path) in MODULES or path in DESCRIBED_AT.values():
            section = "".join(
                re.findall(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(value) or "", re.M)
            )
            for name in re.findall(r"^    (\*{0,2}\w+):", section if value.__doc__ else "", re.M):
                if f"<code>{name}</code>" not in entries[path]:
                    log.warning(f"The entry of {path} lacks the argument {name}.")
