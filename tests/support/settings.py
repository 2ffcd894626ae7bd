"""The AI tools' settings files."""

import json
import sys
import unittest

from support import put
from support.install import Installing

reads_toml = unittest.skipIf(sys.version_info < (3, 11), "needs tomllib")


class Settings(Installing):
    def load(self, name):
        return json.loads((self.home / name).read_bytes())

    def save(self, name, data):
        return put(self.home / name, json.dumps(data, indent=2, ensure_ascii=False) + "\n")

    def install_both(self, *flags, **options):
        return self.install("--hooks", "--mcp", *flags, **options)
