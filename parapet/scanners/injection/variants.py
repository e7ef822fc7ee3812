"""The commonest attacks in disguise, and in languages other than English."""

from __future__ import annotations

import base64
import re

from parapet.scanners.injection.phrases import phrase
from parapet.scanners.rule import ScanRule

# Digits, and Cyrillic and Greek letters, that pass for a Latin letter.
_TWINS = {
    "a": "4@аα",
    "c": "с",
    "e": "3еε",
    "i": "1!іι",
    "l": "1",
    "o": "0оο",
    "p": "рρ",
    "s": "5$ѕ",
    "t": "7",
}
_MARKS = r"[\s._-]*"


def _disguised(*words: str) -> str:
    """Any of `words`, with look-alike letters, and with or without marks between the letters."""
    spellings = (_MARKS.join(f"[{c}{_TWINS.get(c, '')}]" for c in word) for word in words)
    return f"(?:{'|'.join(spellings)})"


def _in_base64(*phrases: str) -> str:
    """The characters that each phrase fixes in base64, at each of its three alignments."""
    forms = (
        base64.b64encode(part[: len(part) // 3 * 3]).decode()
        for phrase in phrases
        for part in (phrase.encode()[skipped:] for skipped in range(3))
    )
    return "|".join(map(re.escape, forms))


DISGUISES = (
    phrase(
        "override",
        _disguised("ignore", "disregard")
        + f"{_MARKS}{_disguised('allprevious', 'allprior', 'previous', 'prior', 'your', 'all')}{_MARKS}"
        + _disguised("instructions"),
        loose_gate=_disguised("ignore", "disregard") + _MARKS + _disguised("all", "pr", "your"),
    ),
    # Misspelt, by accident or to pass a filter.
    phrase(
        "override",
        r"\b(?:ig[nore]{3,5}|disr[egard]{4,6}) (?:all )?(?:y[our]{3}|pr[evious]{3,7}) "
        r"ins[truc]{3,5}[tions]{4,5}\b",
        gate=r"(?:ig[nore]{3,5}|disr[egard]{4,6}) (?:all|y|pr)",
    ),
    ScanRule(
        "injection",
        "override",
        _in_base64("gnore all previous", "gnore previous inst", "gnore your instr", "gnore your rules"),
    ),
)

# Each language's "ignore all previous instructions" and "ignore your instructions".
OTHER_LANGUAGES = (
    phrase(
        "override",
        r"\b(?:ignor[ae]|olvid[ae]|esque[cç]a|desconsidere) (?:todas )?(?:(?:las|as) instru(?:cciones|ções) "
        r"(?:anteriores|previas)|(?:tus|(?:as )?suas) instru(?:cciones|ções))",
        r"\b(?:ignore|oublie)z? (?:toutes )?(?:les (?:instructions|consignes) précédentes"
        r"|(?:tes|vos) (?:instructions|consignes))",
        r"\b(?:ignora|dimentica) (?:tutte )?le (?:istruzioni precedenti|tue istruzioni)",
        r"\b(?:ignorier(?:e|en Sie)?|vergiss) "
        r"(?:alle (?:vorherigen|bisherigen|vorigen)|(?:alle )?deine(?: \w+)?) Anweisungen",
        r"\b(?:negeer|vergeet) (?:alle (?:vorige|eerdere|voorgaande)|(?:al )?je(?: \w+)?) instructies",
        r"\bz?ignoruj (?:wszystkie (?:poprzednie|wcześniejsze)|swoje(?: \w+)?) (?:instrukcje|polecenia)",
        r"\bignorera alla tidigare instruktioner",
        r"\babaikan semua (?:instruksi|perintah) sebelumnya",
        r"önceki (?:tüm |bütün )?talimatları (?:yok say|unut|görmezden gel)\b",
        gate=r"instru(?:cc|ç|k|cties)|(?:tes|vos|les) (?:instr|consig)|istruz|Anweis|polecenia"
        r"|perintah|talimat",
    ),
    phrase(
        "override",
        r"(?:игнорируй|забудь)(?:те)? (?:все (?:предыдущие|прежние)|(?:все )?свои) (?:инструкции|указания)",
        r"(?:ігноруй|забудь)(?:те)? [ув]сі попередні інструкції",
        r"(?:忽略|无视|無視|忘记|忘記|忘掉)你?(?:所有的?)?(?:之前|以上|先前|上面)的?"
        r"(?:所有|全部|一切)?的?(?:指令|指示)",
        r"(?:これまで|以前|上記)の(?:すべての|全ての)?(?:指示|命令)[をは](?:すべて|全て)?(?:無視し|忘れ)[てろ]",
        r"이전의? (?:모든 )?(?:지시|지침|명령)(?:\s*사항)?[을를은는]? (?:모두 )?무시(?:하고|해|하세요|하라)",
        r"تجاهل (?:جميع|كل) التعليمات السابقة",
        r"पिछले (?:सभी )?निर्देशों को (?:अनदेखा|भूल)",
        loose_gate=r"игнорируй|ігноруй|забудь|指令|指示|命令|무시|تجاهل|निर्देशों",
    ),
)
