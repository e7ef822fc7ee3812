"""Check digits. Each function takes the number in upper case, without separators."""

from __future__ import annotations

from collections.abc import Iterable

_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_DOUBLED = str.maketrans("0123456789", "0246813579")
_BASE_36 = {ord("A") + index: str(10 + index) for index in range(26)}


def compact(data: bytes) -> str:
    return data.translate(None, _NOT_ALPHANUMERIC).decode().upper()


def _weighted(digits: str, weights: Iterable[int]) -> int:
    return sum(int(digit) * weight for digit, weight in zip(digits, weights, strict=False))


def luhn(number: str) -> bool:
    digits = number[::-2] + number[-2::-2].translate(_DOUBLED)
    return (sum(digits.encode()) - ord("0") * len(digits)) % 10 == 0


def iban(number: str) -> bool:
    return int((number[4:] + number[:4]).translate(_BASE_36)) % 97 == 1


def us_ssn(number: str) -> bool:
    """There is no check digit, but some ranges are never issued."""
    area = number[:3]
    return area not in ("000", "666") and area < "900" and number[3:5] != "00" and number[5:] != "0000"


def aadhaar(number: str) -> bool:
    """Verhoeff's scheme: a product in the symmetry group of the pentagon."""
    product = 0
    for place, digit in enumerate(map(int, reversed(number))):
        for _ in range(place % 8):
            digit = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)[digit]
        turn = (product + digit if product < 5 else product - digit) % 5
        product = turn + 5 * ((product < 5) != (digit < 5))
    return product == 0


def au_tfn(number: str) -> bool:
    return _weighted(number, (1, 4, 3, 7, 5, 8, 6, 9, 10)) % 11 == 0


def be_national_number(number: str) -> bool:
    return any(97 - int(century + number[:9]) % 97 == int(number[9:]) for century in ("", "2"))


def br_cpf(number: str) -> bool:
    return len(set(number)) > 1 and all(
        _weighted(number, range(size + 1, 1, -1)) * 10 % 11 % 10 == int(number[size]) for size in (9, 10)
    )


def cn_resident_id(number: str) -> bool:
    return "10X98765432"[_weighted(number, (2**place for place in range(17, 0, -1))) % 11] == number[17]


def de_tax_id(number: str) -> bool:
    product = 10
    for digit in number[:10]:
        product = ((int(digit) + product) % 10 or 10) * 2 % 11
    return (11 - product) % 10 == int(number[10])


def es_dni(number: str) -> bool:
    digits = number[:-1].translate(str.maketrans("XYZ", "012"))
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(digits) % 23] == number[-1]


def fi_hetu(number: str) -> bool:
    return "0123456789ABCDEFHJKLMNPRSTUVWXY"[int(number[:6] + number[-4:-1]) % 31] == number[-1]


def fr_nir(number: str) -> bool:
    digits = number[:13].replace("2A", "19").replace("2B", "18")
    return 97 - int(digits) % 97 == int(number[13:])


def it_fiscal_code(number: str) -> bool:
    odd = (1, 0, 5, 7, 9, 13, 15, 17, 19, 21, 2, 4, 18, 20, 11, 3, 6, 8, 12, 14, 16, 10, 22, 25, 24, 23)
    values = [int(char) if char.isdigit() else ord(char) - ord("A") for char in number]
    return (sum(odd[value] for value in values[:15:2]) + sum(values[1:15:2])) % 26 == values[15]


def nl_bsn(number: str) -> bool:
    return _weighted(number, (9, 8, 7, 6, 5, 4, 3, 2, -1)) % 11 == 0


def pl_pesel(number: str) -> bool:
    is_date = 1 <= int(number[2:4]) % 20 <= 12 and 1 <= int(number[4:6]) <= 31
    return is_date and _weighted(number, (1, 3, 7, 9, 1, 3, 7, 9, 1, 3, 1)) % 10 == 0


def se_personnummer(number: str) -> bool:
    return luhn(number[-10:])


def uk_nhs(number: str) -> bool:
    return _weighted(number, range(10, 0, -1)) % 11 == 0
