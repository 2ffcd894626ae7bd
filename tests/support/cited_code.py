"""A repository with a source file that notes cite."""

from support import Case, Repo, note

FUNCTIONS = {
    name: f"def {name}(order):\n"
    + "".join(f"    {name}_{step} = compute_{name}(order, {step})\n" for step in range(size))
    for name, size in {"price": 12, "tax": 2, "ship": 12, "bill": 12}.items()
}
SOURCE = "\n\n".join(FUNCTIONS.values())
TAX = 17  # the first line of the body of `tax`, which is shorter than any window of context
SHIP = 27
EDITED = SOURCE.replace("compute_ship(order, 5)", "compute_ship(order, 50)")


class Cited(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"pkg/a.py": SOURCE, "pkg/other.py": "import os\n"})
        self.file = self.api.path / "pkg" / "a.py"
        self.cite(f"pkg/a.py:{SHIP}")

    def cite(self, place, id="n", **fields):
        return self.write(note(id, body=f"See {place} for it.", **fields), cwd=self.api)["warnings"]

    def anchor(self, id="n", cwd=None, **options):
        (anchor,) = self.node(id, cwd=cwd or self.api, **options)["anchors"]
        return anchor

    def place(self, id="n", **options):
        anchor = self.anchor(id, **options)
        return anchor["status"], anchor["path"], anchor["line"]

    def shallow_clone(self):
        clone = Repo(self.scratch / "shallow", self.env)
        self.api.git("clone", "-q", "--depth", "1", self.api.path.as_uri(), clone.path)
        return clone
