"""Credentials in the forms in which logs, manifests and queries have them."""

import pytest

from enki_tui.config.secrets import scrubbed

FORMS = [
    '{"authorization":"Basic §","host":"a"}',
    r"{\"Authorization\": \"Basic §\"}",
    '{"Authorization":["Token §"]}',
    '{"authorization":"§"}',
    "map[Accept:[*/*] Authorization:[Basic §] Cookie:[a=§; b=§] Host:[a=b]]",
    "[('Authorization', 'Basic §')]",
    'level=info http_authorization="Negotiate §" path=/',
    '{"cookie":"sid=§","path":"a=b"}',
    "Cookie: a=§; session=§;third=§ status=200",
    'http_cookie="a=§; b=§" status=200',
    '{"set-cookie":["a=§; Path=/app; HttpOnly","b=§; Max-Age=3600"]}',
    "curl --cookie 'sid=§' a.example",
    '{"secretKey":"§","privateKey":"§"}',
    "const signingKey = '§';",
    "secretKey: §",
    "AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net",
    '{"password"=>"§", :token => \'§\', "name"=>"Ann"}',
    '{"X-Api-Key":["§"]}',
    "[password] => §",
    "<user>ann</user><password>§</password>",
    '<wsse:Password Type="text">§</wsse:Password><apiKey><![CDATA[§]]></apiKey>',
    "- name: DB_PASSWORD\n  value: §\n- name: DB_HOST\n  value: db",
    '- name: API_TOKEN\r\n  value: "§"\r\n',
    "a.yaml:11:  - name: DB_PASSWORD\na.yaml-12-    value: §",
    "    11\t- name: STRIPE_KEY\n    12\t  value: '§'",
    r'"- name: DB_PASSWORD\n  value: §\n- name: A"',
    '[{"name":"DB_PASSWORD","value":"§"},{"name":"A","value":"b"}]',
    "EnvVar{Name:DB_PASSWORD,Value:§,ValueFrom:nil,}",
    '<add key="DbPassword" value="§"/>',
    "<name>ssl.password</name>\n<value>§</value>",
    "CREATE USER x WITH PASSWORD '§' VALID UNTIL '2030-01-01';",
    "alter role x password '§'",
    "CREATE USER 'x'@'%' IDENTIFIED WITH mysql_native_password BY '§'; ALTER USER y IDENTIFIED BY §;",
    "GET /a?X-Amz-Expires=60&X-Amz-Signature=§ HTTP/1.1",
    "GET /v1?key=§&page=2",
    r"https://a.example/b?sv=2024\u0026sig=§",
]


@pytest.mark.parametrize("secret", ["Hunter2Hunter2", "dXNlcjpIdW50ZXI=", "9f86d081" * 8])
@pytest.mark.parametrize("form", FORMS)
def test_a_credential_goes_and_what_is_around_it_stays(form, secret):
    clean = form.replace("§", "[key]")
    assert scrubbed(form.replace("§", secret), ()) == clean
    assert scrubbed(clean, ()) == clean


@pytest.mark.parametrize(
    "form",
    [
        "token: § status=200 a",
        "DB_PASS: § for the admin",
        "/v1?key=§",
        "AccountKey=§;",
        "name: DB_PASSWORD\nvalue: §",
        "WITH PASSWORD '§'",
        "<secret>§</secret>",
    ],
)
def test_a_short_word_goes_too(form):
    assert scrubbed(form.replace("§", "heron"), ()) == form.replace("§", "[key]")


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: required for every call. Authorization: Basic auth is off.",
        '{"authorization":"denied","cookie":"missing"}',
        "Authorization: AWS4-HMAC-SHA256 is the scheme",
        "Access token: expires after 15 minutes. API key: kept in the vault.",
        "tokens.map(token => token.trim())",
        "privateKey: string; secretKey: Uint8Array; const signingKey = loadKey2(path)",
        "'foreign_key' => 'user_id'; partition_key: ['tenant']; def f(cookies: dict=None)",
        "sign(privateKey=key, secretKey=self.other)",
        "The private key: keep it safe. A row is identified by 'id'.",
        "usage: login <user> <password> [<host>]; <password>${env.PASSWORD}</password>",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      name: db",
        "- name: DB_PASSWORD_FILE\n  value: mounted\n- name: TOKEN\n  value: $(OTHER)",
        "- name: DB_PASSWORD\n  value: {{ .Values.db }}",
        '{ name: "password", value: typed }, <input name="password" value={typed}>',
        'name = "DB_PASSWORD"\nvalue = var.db',
        "ask('Log in with password ' + hint + ' now'); WITH PASSWORD '%s'",
        'f"/v1?key={key}&sig=$SIG" sorted(rows, key=len) signature=invalid',
        'document.cookie = "theme=dark"; cookie=jar.get(name); cookies: [first, second]',
    ],
)
def test_prose_and_code_stay(text):
    assert scrubbed(text, ()) == text
