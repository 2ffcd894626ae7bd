"""Tags and importance that are inferred from a memory's words."""

from support import Case
from support.mcp import Server

# For each tag: texts that earn it, and near misses that do not.
TAGS = {
    "preference": (
        "Prefers tabs|Preferred tabs|Likes tea|LOVES tea|Hated the fog|My favorite font|Avoiding globals",
        "A likely cause|Unlike before|Wear gloves|Whatever works|Two hats|The unavoidable cost",
    ),
    "project": (
        "Two projects|Working on search|Building a shop|Our repository|All repositories",
        "The projector broke|Working online|A projection|Networking on Fridays|Still working. On Monday it ships",
    ),
    "identity": (
        "I am a tester|I’m a tester|My name is on the door|I work remotely|My role is support",
        "I amended it|Miami am Meer|My namespace|The AI works|An enemy role",
    ),
    "technical": (
        "Review the code|Coding at night|Two APIs|Both databases|A framework|Runs in Docker",
        "Rapid growth|The capital|A barcode|Fresh cod|The codec|Frame work",
    ),
    "task": (
        "TODO: tidy up|It must ship|Two deadlines|Remind me at noon|Reminded them",
        "Mustard|A mastodon|The remainder|A dead line",
    ),
    "credential": (
        "Rotate passwords|The secret is in the vault|Tokens expire|Two API keys|Set api_key first",
        "The secretary|A tokenizer|Passwordless login|The API keyboard",
    ),
    "note": (
        "Note the gap|Notes on tea|Remember that tea is hot|FYI it rains|Heads-up: rain",
        "It is not so|A notebook|Nothing|It denotes rain|Remember the milk|Heads upstairs",
    ),
    "person": (
        "The cat's name is Pixel|Send an email|Emailed them|Phones are off|Contact support",
        "A microphone|Contactless cards|The filename is long|The name issue",
    ),
    "config": (
        "Edit the config|Open settings|Two env vars|On port 80|Ports are closed|Both URLs",
        "Write the report|Import it|Support it|Use curl|A portal|Upsetting|The env variant",
    ),
}
IMPORTANCE = {
    "The token lives in the vault": {9},
    "Never share the password": {9},
    "Never deploy at night": {8},
    "Always run the tests": {8},
    "It must ship": {8},
    "URGENT: the disk is full": {8},
    "Always prefers tabs": {8},
    "Prefers tabs": {6},
    "The demo is on Thursday": {5},
    "Nevertheless the mustard is in the hallways": {5},
    "The mayor is mighty": {5},
    "Maybe move the demo": {3, 4},
    "It might rain": {3, 4},
    "FYI the lift is slow": {3, 4},
}


class Inference(Case):
    def stored(self, texts, **options):
        server = Server(self)
        return {text: server.call("store_memory", key="k", content=text, overwrite=True, **options) for text in texts}

    def test_each_tag_comes_from_whole_words_and_their_inflections_but_not_from_near_misses(self):
        stored = self.stored("|".join(texts for pair in TAGS.values() for texts in pair).split("|"))
        for tag, (hits, misses) in TAGS.items():
            with self.subTest(tag):
                tagged = [text for text in f"{hits}|{misses}".split("|") if tag in stored[text]["tags"]]
                self.assertEqual(tagged, hits.split("|"))

    def test_importance_follows_the_strongest_word(self):
        for text, reply in self.stored(IMPORTANCE).items():
            with self.subTest(text):
                self.assertIn(reply["importance"], IMPORTANCE[text])

    def test_given_tags_and_importance_win(self):
        (reply,) = self.stored(["Never share the password"], tags=["house-rule"], importance=2).values()
        self.assertEqual((reply["tags"], reply["importance"]), (["house-rule"], 2))

    def test_remember_infers_what_the_server_does(self):
        text = "I am working on the API and always prefer port 8080"
        node = self.node(self.ok("remember", text)["written"][0]["id"])
        for reply in (node, self.stored([text])[text]):
            self.assertCountEqual(reply["tags"], ["identity", "project", "technical", "preference", "config"])
            self.assertEqual(reply["importance"], 8)
