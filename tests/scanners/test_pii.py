"""In each case, «…» marks exactly what must be found."""

import re
from random import Random

import phonenumbers
import pytest

from parapet.scanners import redact, scan
from parapet.scanners.pii import checksums
from tests.scanners import generated

MOBILE = phonenumbers.PhoneNumberType.MOBILE
FOUND = {
    "email": [
        "Write to «ana.o'brien+shop@mail.example.co.uk».",
        "<«BOB@EXAMPLE.ORG»>",
        "mailto:«bob@example.org»?subject=hi",
        "user = b'«bob@example.org»'",
        "请发邮件到«li@example.cn»谢谢",
        "«josé@bücher.example» or «иван@пример.рф»",
        "https://shop.example/unsubscribe?to=«bob%40example.org»&all=1",
        "id,email\n7,«a@example.io»,«b@example.io»",
        "https://shop.example/users/«bob@example.org»",
    ],
    "phone": [
        "«+44 20 7946 0958»",
        "«+14155550123», «+49 (0)30 901820», «+33 1 84 17 61 18»",
        "«(+48) 510 070 897»",
        "Bob («+44 20 7946 0958») left",
        "«+48 510 070 897» 12 times",
        "«(415) 555-0100» and «415.555.0100» and «1-800-555-0199»",
        "«555-123-4567»",
        "Please update my order. «415-555-0100»",
        "Caller ID: «415-555-0100», any time: «415-555-0101»",
        "Bob («415-555-0100») left",
        "«415-555-0100»/«415-555-0101»",
        "Portland, OR 97201 «503-555-0142»",
        "«415-555-0100 ext. 12»",
        "Tel-«415-555-0100»",
        "«020 7946 0958» (24 hours)",
        "Try «020 7946 0958» 9am to 5pm",
        "«01.84.17.61.18» ou «0044 20 7946 0958»",
        "phone: «4155550100»",
        '{"mobileNumber": "«9876543210»"}',
        "phone_number=«4155550100»",
        "contactNumber: «4155550100», HOME_PHONE=«4155550101»",
        "Phone:\n«21 253 109»",
        "Phones: «510 070 901», «510 070 902» or «510 070 903»",
        "Please have the manager call me at «555 0100» today",
        "Stop sending text messages to «9472 7916»",
        "I got no message on my registered «99 577450». Why?",
        "My number is «415 555 0100».",
        "«4155550100» is my cell",
        "«450 0840» office\n«450 0841» fax\n«450 0842» mobile",
        "Tel. «030/1234567»",
        "Mi teléfono es «612 34 56 78»",
        "手机号«13812345678»",
        "Phone: «+1.4155550123»",
    ],
    "credit_card": [
        "«4111111111111111»",
        "«5555-5555-5555-4444», «3782 822463 10005», «3056 930902 5904»",
        "«4111 1111 1111 1111» 12/25 123",
        "«4111111111111111» 1225",
        "«4111 1111 1111 1111» 123",
        "«4111-1111-1111-1111»-12/25",
        "«4111111111111111»|12|2027|123",
        "In 2024 «4111 1111 1111 1111» was stolen",
        "«4111 1111 1111 1111» «5555 5555 5555 4444»",
        "«4111111111111111» works, 4111111111111112 does not",
        "value: «4111111111111111»",
        "card_id: «4111111111111111»",
        "Use this card for the rest of the order: «4111111111111111»",
        "Visa-«4111111111111111»",
        "My card «4222222222222» expired",
        "card «4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1»",
        "card «41111111 11111111»",
        "«4111.1111.1111.1111»",
        "卡号«6200000000000005»。",
        "name,number\nAna,«4111111111111111»\nBo,«5555555555554444»\nCy,«4012888888881881»",
        "1,«4111111111111111»,12/27",
    ],
    "iban": [
        "«DE89 3704 0044 0532 0130 00» BIC COBADEFF",
        "«GB82WEST12345698765432», «NO9386011117947»",
        "iban «gb82 west 1234 5698 7654 32» please",
        "«FR14-2004-1010-0505-0001-3M02-606»",
        "«BE68 5390 0754 7034» 2024",
        "«MT84 MALT 0110 0001 2345 MTLC AST0 01S»",
        "konto «61 1090 1014 0000 0712 1981 2874»",
    ],
    "us_ssn": [
        "«123-45-6789»",
        "ssn: «123456789»",
        "Tax ID: «123-45-6789»",
        "SSN-«123-45-6789»",
        '{"customer_ssn": "«123 45 6789»"}',
        "My social security number is «123456789».",
        "socialSecurityNumber=«123456789»",
    ],
    "ip_address": [
        "«203.0.113.7» - - [01/Jan/2026]",
        "from «192.168.1.20»:8080 and «10.0.0.1».",
        "«8.8.8.8»",
        "The IP is «1.2.3.4»",
        "http://«3.14.2.7»/admin",
        "«2001:db8::8a2e:370:7334», [«2001:db8::1»]:443, «fe80::1»",
        "source:«2001:0db8:85a3:0000:0000:8a2e:0370:7334»",
        "«6e40:4041:c617:e898:c11:40d2:c669:2eb4»",
        "«d4b:66cb:2f86:a8ee:ba1c:1d17:45c3:1c0a»",
        "::ffff:«203.0.113.7»",
    ],
    "au_tfn": ["TFN «123 456 782»"],
    "be_national_number": ["«85.07.30-033.28»"],
    "br_cpf": ["«390.533.447-05»", "CPF: «39053344705»"],
    "ca_sin": ["SIN: «046 454 286»"],
    "cn_resident_id": ["身份证«11010519491231002X»", "id: «11010519491231002X»"],
    "de_tax_id": ["Steuer-ID «36 574 261 809»"],
    "es_dni": ["DNI «12345678Z»", "«X1234567L»"],
    "fi_hetu": ["«131052-308T»"],
    "fr_nir": ["«2 95 10 99 126 111 93»"],
    "in_aadhaar": ["Aadhaar: «2341 2341 2346»"],
    "it_fiscal_code": ["«RSSMRA85T10A562S»"],
    "nl_bsn": ["BSN «111222333»"],
    "pl_pesel": ["numer PESEL: «44051401359»"],
    "se_personnummer": ["personnummer «811228-9874»"],
    "uk_nhs": ["NHS number «943 476 5919»"],
}

CLEAN = [
    "logo@2x.png, react@18.2.0-beta.rc, git@github.com:acme/shop.git, x@w.transpose(), @bob.smith",
    "4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01",
    "order id 4111111111111111",
    "0.4111111111111111 and 4111111111111111.5 and a4111111111111111",
    "EAN 4006381333931, created 1700000000004",
    "000-12-3456, 666-12-3456, 912-34-5678, 123-00-4567, part no. 123-45-6789, AB-123-45-6789",
    "ORD-415-555-0100, order number 415-555-0100",
    "I called on 2024-01-15 and again on 15.01.2024",
    "The phone costs 1 200 000 and sold 12345678 units",
    "phone_id: 12345678, phone_verified_at: 1712345678",
    "Call volume rose to 12345678. The message was sent at 1712345678. Mobile revenue: 12500300",
    "call_id: 123456789\nmessage: 1712345678",
    "Revenue +12 345 678 901, net: +48 512 345 678",
    "ssh deploy@web01.internal; ssh -i key.pem -p 22 bo@example.com; scp a.txt bo@example.com:/srv",
    "lat +37.7749295, 12:00:00+0530, 5+14155550123",
    "version 52.31.4.17, v11.40.2.3, 1.2.3.4, Chrome/120.0.60.109, 10.0.19041.1, 1.3.6.1.4.1",
    "upgraded from 10.2.0.4 to 10.2.0.5",
    "127.0.0.1, 0.0.0.0, 255.255.255.0, 999.1.1.1",
    "a[1::2], a[1000::2], std::vector, dead::beef, 12:30:45, 00:1a:2b:3c:4d:5e:6f:70",
    "ISBN 0-306-40615-2 and 978-0-306-40615-7, ZIP 02134-1234",
    "44051401359 and 111222333 and 20240115Z",
    "Adv. Comp. Math. 5 (1996) 329-359",
    "NIP: 060 270 27 89",
]


def unmark(marked):
    spans = [
        (match.start() - 2 * index, match.end() - 2 * index - 2)
        for index, match in enumerate(re.finditer("«.*?»", marked, re.DOTALL))
    ]
    return re.sub("[«»]", "", marked), spans


@pytest.mark.parametrize(("kind", "marked"), [(kind, case) for kind in FOUND for case in FOUND[kind]])
def test_finds_exactly_the_marked_text(kind, marked):
    text, spans = unmark(marked)
    assert [(f.category, f.kind, f.start, f.end) for f in scan(text)] == [("pii", kind, *s) for s in spans]


@pytest.mark.parametrize("text", CLEAN)
def test_leaves_look_alikes_alone(text):
    assert [(f.kind, text[f.start : f.end]) for f in scan(text)] == []


@pytest.mark.parametrize("kind", sorted(FOUND.keys() - {"email", "phone", "ip_address", "us_ssn"}))
def test_one_wrong_digit_fails_the_check(kind):
    text, [(start, end), *_] = unmark(FOUND[kind][0])
    place = max(index for index in range(start, end) if text[index].isdigit())
    wrong = text[:place] + str((int(text[place]) + 1) % 10) + text[place + 1 :]
    assert kind not in {found.kind for found in scan(wrong) if found.start == start}


@pytest.mark.parametrize("style", ["E164", "INTERNATIONAL"])
def test_finds_every_countrys_mobile_numbers(style):
    missed = []
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        if number := phonenumbers.example_number_for_type(region, MOBILE):
            written = phonenumbers.format_number(number, getattr(phonenumbers.PhoneNumberFormat, style))
            text = f"It was {written}, I think."
            if [(f.kind, text[f.start : f.end]) for f in scan(text)] != [("phone", written)]:
                missed.append(written)
    assert missed == []


def test_finds_every_countrys_national_layout_after_a_cue():
    numbers = (
        phonenumbers.example_number_for_type(region, MOBILE) for region in phonenumbers.SUPPORTED_REGIONS
    )
    layouts = {phonenumbers.format_number(n, phonenumbers.PhoneNumberFormat.NATIONAL) for n in numbers if n}
    long_enough = [written for written in layouts if sum(map(str.isdigit, written)) > 7]
    assert len(long_enough) > 100
    assert [written for written in long_enough if redact(f"tel: {written}") != "tel: [REDACTED:phone]"] == []


def test_a_valid_card_number_in_a_column_of_ids_is_an_id():
    ids = ["4111111111111112", "4111111111111111", "4111111111111113"]
    assert [checksums.luhn(number) for number in ids] == [False, True, False]
    assert scan("\n".join(ids)) == []


@pytest.mark.parametrize("family", generated.MACHINE_FAMILIES)
def test_machine_output_seldom_has_a_finding(family):
    random = Random(1)
    assert sum(bool(scan(generated.machine_output(family, random))) for _ in range(500)) <= 10
