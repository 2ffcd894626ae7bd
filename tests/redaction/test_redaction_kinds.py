"""Text that only looks like a secret or an address is saved whole, and its real lookalike is not."""

import random
import string

from support import Case, note, put
from support.sync import SyncCase


def generated(seed, length=24, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=length))


VALUE = generated(1)
VERSIONS = (
    "TensorRT 10.3.0.26",
    "We build against TensorRT 10.3.0.26 and cuDNN 9.1.0.70.",
    "Pin tensorrt==10.3.0.26 in the image.",
    "Upgrade the driver to version 10.18.15.4.",
    "It needs Oracle 10.2.0.4 or later.",
    "Released as v10.0.1.5.",
)
NAMES_IN_CODE = (
    "okhttp3.internal",
    "Never import from `okhttp3.internal`.",
    "import okhttp3.internal.http2.Http2Connection",
    "The package kotlinx.coroutines.internal is not stable.",
    "Keep a `threading.local` for each worker.",
    "-dontwarn okhttp3.internal.**",
)
ALGORITHMS = (
    "curve25519-sha256@libssh.org",
    "KexAlgorithms curve25519-sha256@libssh.org,diffie-hellman-group16-sha512",
    "Ciphers chacha20-poly1305@openssh.com,aes256-gcm@openssh.com",
    "MACs hmac-sha2-512-etm@openssh.com",
    "SHA256withRSAandMGF1",
    "The signing key uses SHA256withRSAandMGF1.",
    "Passwords are hashed with PBKDF2WithHmacSHA256.",
    "The secret is wrapped with PBEWithHmacSHA512AndAES_256.",
)
ADVISORIES = (
    "The password reset flaw is GHSA-qppj-fm5r-hxr3.",
    "GHSA-jfh8-c2jp-5v3q leaks the token.",
    "Rotate the password: CVE-2023-44487 applies.",
    "The secret leak is RUSTSEC-2023-0071.",
)
PORTS = (
    "mongo -p 27017",
    "ssh -p 2222 bastion",
    "docker run -p 5432:5432 postgres",
    "docker run --name mysql -p 3306:3306 mysql:8",
    "docker run -p3306:3306 mysql",
    "redis-cli -p 6380 ping",
    "Log in with psql -U admin -p 5433 orders",
    "The admin login is on the server started with -p 18080.",
)
LABELS = (
    "Lock the admin accounts: **90-Second SLA**",
    "Disable admin accounts **90-Second SLA** applies.",
    "Service accounts: **24-Hour Rotation**",
    "Admin credentials **2-Factor Only**",
)


class Saving(Case):
    def saved(self, texts):
        ids = [f"n{at}" for at in range(len(texts))]
        self.write(*(note(id, body=text) for id, text in zip(ids, texts)))
        return [node["body"] for node in self.ok("get", *ids, "--depth", "0")["nodes"]]

    def assert_kept(self, texts):
        self.assertEqual([(text, body) for text, body in zip(texts, self.saved(texts)) if body != text], [])

    def assert_gone(self, value, *shapes):
        bodies = self.saved([shape.replace("…", value) for shape in shapes])
        self.assertEqual([body for body in bodies if value in body or "<redacted:" not in body], [])
        self.assertEqual(self.traces_of(value), [])


class Lookalikes(Saving):
    def test_versions_stay(self):
        self.assert_kept(VERSIONS)

    def test_dotted_names_in_code_stay(self):
        self.assert_kept(NAMES_IN_CODE)

    def test_algorithms_stay(self):
        self.assert_kept(ALGORITHMS)

    def test_advisory_ids_stay(self):
        self.assert_kept(ADVISORIES)

    def test_ports_stay(self):
        self.assert_kept(PORTS)

    def test_targets_and_snapshots_that_read_like_a_login_stay(self):
        self.assert_kept(["nx run app:build@production", "cap deploy:migrate@web", "zfs send tank:data1@snap1"])

    def test_a_default_after_the_end_of_a_password_variable_stays(self):
        self.assert_kept(['variable "db_password" { type = string }\nThe region has default = "eu-west-1"'])

    def test_labels_stay(self):
        self.assert_kept(LABELS)


class TypedByHand(SyncCase):
    TEXT = "\n\n".join(VERSIONS + NAMES_IN_CODE + ALGORITHMS + ADVISORIES + PORTS + LABELS)

    def test_lookalikes_do_not_hold_up_a_sync(self):
        texts = [kind[0] for kind in (VERSIONS, NAMES_IN_CODE, ALGORITHMS, ADVISORIES, PORTS, LABELS)]
        put(self.laptop.store / "notes" / "fact" / "stack.md", "\n\n".join(texts))
        self.join()
        self.assertEqual(self.desktop.node("stack")["body"], "\n\n".join(texts))

    def test_lookalikes_pass_a_strict_check_and_a_password_does_not(self):
        self.cwd = self.repo(files={".agent-memory/notes/fact/stack.md": f"# Stack\n\n{self.TEXT}\n"})
        self.ok("verify", "--strict")
        self.cwd.commit({".agent-memory/notes/fact/db.md": f"# Database\n\nDB_PASSWORD={VALUE}\n"})
        self.refused("verify", "--strict")


class TheRealThing(Saving):
    def test_an_address_or_host_goes_even_with_a_word_for_versions_or_code_nearby(self):
        uses = ("The Oracle DB is …", 'psql -h … -c "select version()"', "scp release.tgz …:/srv", "| vCenter | … |")
        self.assert_gone("10.2.30.40", *uses, "The release server … holds them.", "prodDb …")
        self.assert_gone("nexus.acme.internal", "Packages are published to …", "Import the dump into …")

    def test_an_address_goes_even_after_a_products_name(self):
        uses = ("ssh …", "http://…/health", "The host is ….", "Postgres …:5432", "Postgres is at …", "Allow …/32")
        self.assert_gone("10.3.0.26", *uses, "Server …", "Gateway …", "Redis …", "Jenkins … runs the builds.")

    def test_a_host_goes_even_if_it_could_be_a_name_in_code(self):
        uses = ("ssh …", "https://…/health", "…:8443", "The host is ….", "DB_HOST=…", "curl …", "Connect to `…`.")
        self.assert_gone("billing3.internal", *uses)

    def test_a_mailbox_goes_even_at_an_algorithms_domain(self):
        self.assert_gone("maria.keller@libssh.org", "Write to ….", "KexAlgorithms are chosen by …")

    def test_a_password_goes_in_the_place_of_a_port_a_label_or_an_advisory(self):
        shapes = ("mysql -u root -p…", "sshpass -p … ssh bastion", "docker login -u ci -p …", "Admin password: **…**")
        self.assert_gone(VALUE, *shapes, "After GHSA-qppj-fm5r-hxr3 the password is ….")

    def test_a_password_of_digits_is_no_port(self):
        self.assert_gone("48213", "sshpass -p … ssh bastion", "mysql -u root -p… orders")

    def test_a_terraform_default_under_a_secret_variable_goes(self):
        self.assert_gone(
            "hunter2!",
            'variable "db_password" {\n  default = "…"\n}',
            'variable "db_password" { default = "…" }',
            'variable "admin_password" {\n  description = "For CI"\n  type        = string\n  default     = "…"\n}',
            'variable "db_password" {\n  validation {\n    condition = true\n  }\n  default = "…"\n}',
        )

    def test_other_terraform_defaults_stay(self):
        self.assert_kept(
            [
                'variable "region" {\n  default = "eu-west-1"\n}',
                'variable "password_length" {\n  default = 24\n}',
                'variable "db_password" {\n  default = null\n}',
                'variable "db_password" {\n  type = string\n}\n\nvariable "size" {\n  default = "db.t3.micro"\n}',
            ]
        )

    def test_a_password_before_a_host_goes_without_a_scheme(self):
        shapes = ("app:…@db.example.com", "Use app:…@localhost:5432/orders", "root:…@tcp(db:3306)/orders", "ci:…@db")
        self.assert_gone("Tr0ub4dor9", *shapes)

    def test_other_text_with_a_colon_and_an_at_sign_stays(self):
        digest = generated(2, 64, "0123456789abcdef")
        self.assert_kept([f"FROM node:20-alpine@sha256:{digest}", "Install npm:lodash@4.17.21", "user:password@host"])

    def test_a_key_in_a_query_goes(self):
        queries = ("key=…", "q=1&api_key=…&page=2", "apikey=…", "access_token=…", "appid=…", "subscription-key=…")
        self.assert_gone(VALUE, *(f"Call https://api.example.com/v1/find?{query}" for query in queries))

    def test_other_query_values_stay(self):
        queries = ("key=name", "sort=created_at&page=2", "key=PROJ-1234", "key=YOUR_API_KEY", "v=dQw4w9WgXcQ")
        self.assert_kept([f"Call https://api.example.com/v1/find?{query}" for query in queries])


class AnyLength(Saving):
    def test_a_line_is_saved_the_same_alone_and_in_a_long_note(self):
        lower = [generated(seed, alphabet=string.ascii_lowercase) for seed in range(4)]
        mixed = [generated(seed, alphabet=string.ascii_lowercase + string.digits) for seed in range(4)]
        lines = [f"Staging wants {start}{end}" for start in ("59x_api_", "acme_key_", "") for end in lower + mixed]
        lines += [*VERSIONS, *NAMES_IN_CODE, *ADVISORIES, f"ci:{VALUE}@db", f"Use {VALUE}"]
        rest = "\n\n" + "The cache is warmed at start, and holds prices for ten minutes.\n" * 80
        in_long_notes = [body.partition("\n")[0] for body in self.saved([line + rest for line in lines])]
        self.assertEqual(self.saved(lines), in_long_notes)

    def test_a_key_with_an_unknown_prefix_goes_from_a_short_note(self):
        self.assert_gone(generated(3, alphabet=string.ascii_lowercase + string.digits), "Staging wants 59x_api_…")
