"""What the MCP server says of its tools and of faults is what each revision's schema asks for."""

from support.mcp import META, STATELESS, Served

import agent_memory


def example(schema):
    """A value that fills every part of a schema."""
    if schema["type"] == "object":
        parts = schema.get("properties") or {"a.py": schema["additionalProperties"]}
        return {name: example(part) for name, part in parts.items()}
    if schema["type"] == "array":
        return [example(schema["items"])]
    if schema["type"] == "boolean":
        return False
    return schema.get("enum", [schema.get("minimum", "text")])[0]


class Schemas(Served):
    def arguments_of(self, name):
        tools = {tool["name"]: tool for tool in self.server.request("tools/list")["result"]["tools"]}
        return tools[name]["inputSchema"]["properties"]

    def test_all_that_the_schemas_offer_is_saved(self):
        handoff = example(self.arguments_of("write_handoff")["handoff"])
        self.assertCountEqual(handoff, [*agent_memory.Handoff._fields, "nodes"])
        self.assertEqual(handoff["nodes"], example(self.arguments_of("write_notes")["nodes"]))
        sent = handoff["nodes"][0] = {**handoff["nodes"][0], "id": "a"}
        reply = self.server.call("write_handoff", handoff=handoff, folder=str(self.cwd))
        self.assertEqual(reply["warnings"], [])
        node = self.node("a")
        node["team"] = node["root"] == "team"
        self.assertEqual({name: node[name] for name in sent}, sent)


class Revisions(Served):
    def test_an_error_without_an_id_has_none_or_null_as_the_revision_has_it(self):
        self.assertNotIn("id", self.server.exchange(b"not json"))
        for revision, expected in (("2025-06-18", None), ("2025-11-25", "absent")):
            self.server.request("initialize", protocolVersion=revision)
            self.assertEqual(self.server.exchange(b"not json").get("id", "absent"), expected)

    def test_every_revision_that_is_listed_as_supported_is_served(self):
        refusal = self.server.request("tools/list", _meta={META + "protocolVersion": "2099-01-01"})["error"]
        for revision in refusal["data"]["supported"]:
            meta = {**STATELESS, META + "protocolVersion": revision}
            self.assertTrue(self.server.request("tools/list", _meta=meta)["result"]["tools"], revision)
