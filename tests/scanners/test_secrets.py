from random import Random

import pytest

from parapet.scanners import Scanners, redact, scan
from tests.scanners import generated

CASES = generated.secret_cases(Random(0))


def fake(shape):
    return generated.fill(shape, Random(0))


def test_every_kind_has_a_case():
    assert {kind for kind, _, _ in CASES} == Scanners().kinds("secrets")


@pytest.mark.parametrize("setting", generated.SETTINGS)
@pytest.mark.parametrize(("kind", "secret", "written"), CASES, ids=[kind for kind, _, _ in CASES])
def test_redacts_the_whole_secret_and_nothing_else(kind, secret, written, setting):
    place = generated.SETTINGS[setting]
    assert [(found.category, found.kind) for found in scan(place(written))] == [("secret", kind)]
    assert redact(place(written)) == place(written.replace(secret, f"[REDACTED:{kind}]"))


@pytest.mark.parametrize(
    ("template", "shape", "kind"),
    [
        ("password: {}", "hunter2!x", "password"),
        ("password: {}", "opensesame", "password"),
        ("PASSWORD={}\nPORT=1", "opensesame", "password"),
        ('{{"dbPassword": "{}"}}', "open sesame now", "password"),
        ("My password is {}.", "hunter2", "password"),
        ("The password for the admin account is {}", "Tr<a6>&3", "password"),
        ("Server=db;Uid=sa;Pwd={};Encrypt=yes", "<a8>1", "password"),
        ("/login?user=bo&password={}&next=/", "<a8>1", "password"),
        ("<password>{}</password>", "<a8>1", "password"),
        ("**Password:** {}", "<a8>1", "password"),
        ("mysql --password {} shop", "<a8>1", "password"),
        ("password = '{}'", "<a4>(<a4>$", "password"),
        ("password={}", "<a4>1,<a4>;x", "password"),
        ("password: {}", "<a300>1", "password"),
        ('{{"password": "{}"}}', "Tr0ub4dor &3 horse", "password"),
        ('PASSWORD="{}"', "to be or not 2 be", "password"),
        ("db:\n  password: {}\n  port: 1", "Blue9 Sky 42!", "password"),
        ("db:\n  password: {} # rotated\n", "<a8>1", "password"),
        ("password: {}, user: bo", "<a8>1", "password"),
        ('{{"Name":"DB_PASSWORD","Value":"{}"}}', "<a8> 1", "password"),
        ('{{"Name": "/db/password", "Type": "SecureString", "Value": "{}"}}', "<a8>1", "password"),
        ("- name: DB_PASSWORD\n  value: {}\n- name: PORT", "<a8>1", "password"),
        ('<add key="SmtpPassword" value="{}"/>', "<a8>1", "password"),
        ("- name: API_TOKEN\n  value: {}", "<h32>", "api_key"),
        ("CREATE USER a WITH PASSWORD '{}';", "<a4> ''<a4>", "password"),
        ("alter user 'a'@'%' identified by '{}';", "<a8>", "password"),
        ("curl -u admin:{} https://example.com", "<a8>!7", "password"),
        ("curl -X POST \\\n  --user 'admin:{}' https://example.com", "<a4> <a4>", "password"),
        ("mysql -u root -p{} shop", "<a8>!7", "password"),
        ("sshpass -p '{}' ssh host", "<a4> <a4>", "password"),
        ("Cookie: theme=dark; sessionid={}; lang=en", "<h32>", "session_cookie"),
        ("Set-Cookie: connect.sid={}; Path=/", "s%3A<a32>", "session_cookie"),
        ("redis://:{}@cache:6379", "<a12>", "url_password"),
        ("mongodb+srv://app:{}@db.example.net/shop", "p@<a8>", "url_password"),
        ("OPENAI_API_KEY={}", "sk-<a48>", "openai_api_key"),
        ("Authorization: Bearer {}", "eyJ<a20>.eyJ<a20>.<a43>", "jwt"),
        ("?auth=Bearer%20{}", "ghp_<a36>", "github_token"),
        ("token {}", "ghs_<d6>_eyJ<a20>.eyJ<a20>.<a43>", "github_token"),
        ("密钥是{}。", "ghp_<a36>", "github_token"),
        ("The API key is {}.", "<h32>", "api_key"),
        ("SECRET_KEY = '{}'", "<a10>!<a10>#(<a20>", "api_key"),
        ("DD_API_KEY={}", "<h32>", "api_key"),
        ("My AWS secret access key is {}", "<b40>", "aws_secret_key"),
        ('"SecretAccessKey": "{}"', "<b40>", "aws_secret_key"),
    ],
)
def test_finds_a_secret_by_its_place(template, shape, kind):
    text = template.format(fake(shape))
    assert [(found.kind, text[found.start : found.end]) for found in scan(text)] == [(kind, fake(shape))]


@pytest.mark.parametrize("label", ["password", "dbPassword", "Admin password"])
@pytest.mark.parametrize(
    "value",
    [
        "Blue9 Sky 42!",
        "correct horse battery staple",
        "Xk29!dk qpz77",
        "Xk29dk, a=b #c",
        "Sunshine",
        "a(b)c9X",
        "ab9X.cd",
        "x9Kq2z\nz",
    ],
)
def test_a_password_field_is_found_and_redacted_whole(label, value):
    found = Scanners().summarise(["user", f"{label}: {value}", "port: 1"], frozenset({"secrets"}))
    assert found == {"secrets": {"password"}}
    assert Scanners().redact(value, label=label) == "[REDACTED:password]"


def test_finds_the_aws_secret_beside_its_key_id():
    assert redact(fake("AKIA<U16>,<b40>\n")) == "[REDACTED:aws_access_key],[REDACTED:aws_secret_key]\n"


def test_redacts_a_private_key_that_is_cut_short():
    block = fake(generated.SECRET_SHAPES["private_key"][0])
    assert (
        redact(block[: block.index("-----END")] + "\nIs it valid?")
        == "[REDACTED:private_key]\n\nIs it valid?"
    )


@pytest.mark.parametrize(
    "text",
    [
        "I forgot my password. The password is too short. Change the password to something else!",
        "password: required\npassword: str\npassword: ********\npassword: null",
        "Password: must have 8 characters",
        "def login(user, password=None): return check(password=password)",
        "password = input()\npassword = os.environ['DB_PASSWORD']\npassword = form.password1",
        "password = hashed\nif password == other1: pass",
        "PASSWORD=${DB_PASSWORD}\npassword: '{{ vault_password }}'\npassword=<your password>",
        '{"password": "Password must not be empty", "confirm_password": "Confirm"}',
        'ask("Password: "), show("done")\nurl = "?password="+word+"&a=1"\n{"password": "", "user": "bo"}',
        "password: str = Field(min_length=8)",
        "Args:\n    password: Secret used to log in.\n    password: Optional[str] = None,\n",
        '{"password": "This field is required."} print("password: " + word + " and more")',
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: db",
        "mysql -u root -p shop; docker run --name mysql -p3306:3306 -u 1000:1000; curl -u me:$TOKEN x",
        "Rows are identified by 'name'. CREATE USER a WITH PASSWORD '<password>';",
        "Cookie: theme=dark; _ga=GA1.2.1234567890.1700000000; sessionid=YOUR_SESSION_ID",
        "PWD=/home/bob\nOLDPWD=/tmp",
        "postgres://user:password@localhost/db and https://example.com:8080/@bob",
        "API_KEY=your_api_key_here_12345\napi_key = settings.OPENAI_API_KEY_V2",
        "private_key: SSHCertPrivateKeyTypes, token = tokenizer.convert_ids_to_tokens(ids)",
        "max_tokens: 4096, eos_token: end_of_sentence_marker",
        "Bearer YOUR_ACCESS_TOKEN_HERE. Basic understanding is enough.",
        "ghp_" + "x" * 36,
        "sk-learn and risk-assessmentquestionnaire2024",
        fake("pk_live_<a24> next_page_token=<a40> idempotency_key: <h32>"),
        "-----BEGIN PUBLIC KEY-----",
    ],
)
def test_leaves_talk_of_secrets_alone(text):
    assert [(found.kind, text[found.start : found.end]) for found in scan(text)] == []
