"""Files to import, as people save them."""

from support import Case, put

SAVED_AS = {
    "CRLF and a BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines around": lambda text: f"\n{text}\n\n".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


class Importing(Case):
    def source(self, files, name=".", save=str.encode):
        for path, text in files.items():
            put(self.scratch / "source" / path, save(text))
        return self.scratch / "source" / name

    def notes(self):
        """Every note by its title, without what depends on the day."""
        nodes = self.ok("export", "--scope", "all", "--include-archived")["nodes"]
        return {node["title"]: {**node, "created": None, "updated": None} for node in nodes}

    def import_json(self, document, run=None):
        return (run or self.ok)("import", "-", stdin=document)
