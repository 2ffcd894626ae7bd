"""The tests of real AI clients start none outside their isolation."""

import sys
import unittest

from support import ROOT, Case


@unittest.skipUnless(sys.platform == "linux", "those tests are for Linux")
class Refusing(Case):
    def test_neither_the_tests_nor_a_client_start(self):
        path = {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/clients", "AGENT_MEMORY_ISOLATED": "1"}
        start = "import clients, support; clients.Client(support.Sandbox().open_sandbox(), '', '.').run('Hello')"
        for arguments in (["-m", "unittest", "test_clients"], ["-c", start]):
            result = self.spawn([sys.executable, *arguments], env=path)
            self.assertEqual(result.code, 1, result)
            self.assertRegex(result.err, "No AI client is started here.*make test-clients")
