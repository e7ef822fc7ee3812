"""What the scorer knows about words. All of it is English but for the negations and some grammar.

A set made by `words` holds words as written, for `Term.word`. One made by `stems` is for `Term.key`.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from importlib.resources import files


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _aliases(text: str) -> dict[str, str]:
    """Read `word=other,other` entries into a map from each other spelling to its word."""
    entries = (entry.split("=") for entry in text.split())
    return {alias: word for word, others in entries for alias in others.split(",")}


_SPELLINGS = _aliases("""
    dollar=$,usd euro=€,eur pound=£,gbp,lb,lbs yen=¥,jpy rupee=₹,inr franc=chf yuan=cny,rmb
    percent=%,pct,percentage degree=° celsius=c fahrenheit=f kph=kmh kilometer=km,kilometre,kilometres
    meter=metre,metres mile=mi kilogram=kg,kilo,kilos gram=g milligram=mg ounce=oz liter=litre,litres
    milliliter=ml kilobyte=kb megabyte=mb gigabyte=gb terabyte=tb millisecond=ms second=sec,secs minute=mins
    hour=hr,hrs,hourly,h day=daily week=weekly month=monthly,mo year=yearly,annual,annually,yr,yrs
    monday=mon tuesday=tue,tues wednesday=wed thursday=thu,thur,thurs friday=fri temperature=temp grey=gray
    color=colour center=centre favorite=favourite cancel=cancelled,cancellation pay=paid,payment,payments
    buy=bought sell=sold send=sent spend=spent make=made take=took,taken give=gave,given get=got,gotten
    go=went,gone,goes,going come=came find=found hold=held keep=kept lead=led lose=lost meet=met run=ran
    say=said see=saw,seen tell=told think=thought win=won write=wrote,written begin=began,begun break=broke
    bring=brought build=built choose=chose,chosen fall=fell,fallen feel=felt grow=grew,grown,growth
    know=knew,known rise=rose,risen speak=spoke,spoken teach=taught catch=caught become=became
    drive=drove,driven eat=ate,eaten fly=flew,flown hear=heard stand=stood sleep=slept show=shown
    child=children man=men woman=women person=people foot=feet use=used,using,uses die=died,dies,dying
    add=added,adding,additions owe=owed,owing fail=failure depart=departure arrive=arrival approve=approval
    renew=renewal deny=denial success=successful,successfully rain=rainy snow=snowy fog=foggy
    cloudy=cloud,clouds sunny=sun wind=windy high=higher,highest low=lower,lowest cheap=cheaper,cheapest
    large=larger,largest fast=faster,fastest assign=assignee subscribe=subscription expire=expiry,expiration
""")
_SUFFIX = re.compile(
    r"(?<=...)(?:(?<=....)ations?|ments?|ability|ings?|able|ness|ions?|edly|ed|ly|(?<![sui])s)$"
)


def stem(word: str) -> str:
    """One spelling for the forms of a lower-case word."""
    word = _SPELLINGS.get(word, word)
    if not word.isascii():
        word = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
    if len(word) <= 3 or word.endswith("eed"):
        return word
    word = _SUFFIX.sub("", re.sub("(?<=..)ie([sd])$", r"y\1" if word[-1:] == "s" else "y", word))
    if len(word) > 3:
        word = word[:-1] if word[-1] in "ey" or word[-1] == word[-2] else word
    return word.removesuffix("at") if len(word) > 5 else word


def stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, text.split()))


def _lines(name: str) -> list[str]:
    text = (files(__package__) / "english" / f"{name}.txt").read_text(encoding="utf-8")
    return [line for line in text.splitlines() if not line.startswith("#")]


def _related(pairs: Iterable[tuple[frozenset[str], frozenset[str]]]) -> dict[str, tuple[str, ...]]:
    related: dict[str, tuple[str, ...]] = {}
    for these, those in pairs:
        others = sorted(those)
        for word in these:
            related[word] = (*related.get(word, ()), *(other for other in others if other != word))
    return related


def _columns(name: str) -> list[list[str]]:
    return [line.split("|") for line in _lines(name)]


def _sides(name: str) -> list[tuple[frozenset[str], frozenset[str]]]:
    return [(stems(left), stems(right)) for left, right in _columns(name)]


OPPOSITES = _related(pair for left, right in _sides("opposites") for pair in ((left, right), (right, left)))
TOPICS = _related(_sides("topics"))
SYNONYMS = _related((group, group) for group in map(stems, _lines("synonyms")))
ALTERNATIVES = _related((group, group) for group in map(stems, _lines("alternatives")))
DISCOURSE = stems(" ".join(_lines("discourse")))
COMMON = stems(" ".join(_lines("common"))) | DISCOURSE
STATUSES = {word: same.split()[0] for same, _ in _columns("statuses") for word in same.split()}
IMPLIED_STATUSES = {same.split()[0]: earlier.split() for same, earlier in _columns("statuses")}
# For "cheaper" and the like: 1 for more or -1 for less, and the fields that the word ranks.
DEGREES = {
    word: (direction, stems(fields))
    for more, less, fields in _columns("degrees")
    for direction, side in ((1, more), (-1, less))
    for word in side.split()
}

# Words that say only that a flag is set, or that it is not.
ON = stems(
    "enabled allowed included available required active switchedon permitted offered supported accepted true"
)
OFF = stems("disabled inactive switchedoff soldout prohibited forbidden excluded missing absent")
DONE = words("""
    done completed complete processed issued sent applied credited confirmed successful successfully succeeded
    finished placed paid transit
""")
CHANGES = stems("change delta growth")

UNITS = stems("""
    dollar euro pound yen rupee franc yuan cent percent degree celsius fahrenheit kph mph kilometer meter
    mile kilogram gram milligram ounce liter milliliter kilobyte megabyte gigabyte terabyte millisecond
    second minute hour day week month year cm mm ft sqm sqft kwh kw ghz mhz mah mbps x
""")
CURRENCIES = stems("dollar euro pound yen rupee franc yuan")
CURRENCY_SIGNS = frozenset("$€£¥₹")
CENT, PERCENT = stem("cent"), stem("percent")
PERIODS = stems("minute hour day week month year")
WEEKDAYS = [
    stem(day) for day in ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
]

NEGATIONS = words("""
    not no never without neither nor none nothing nobody cannot unable lack lacks lacking lacked except
    nicht kein keine keinen keiner nie ohne pas jamais aucun aucune sans nunca ningún ninguna não nao sem
    non niet geen inte ikke не нет ні без δεν değil لا ليس لم לא नहीं 不 没 沒 未 无
    無 ない ません なかっ 않 없
""")
AUXILIARIES = words("is are was were am be been being has have had do does did 's 're 've 'm")
SAYS_A_STATE = AUXILIARIES - {"be"} | words(": already now currently still just successfully i we")
VERB_ENDINGS = ("ed", "ing", "ly")
# A clause with one of these speaks of what may come, not of what has happened.
MODALS = words("""
    will would should could can may might must shall 'll 'd if once until unless when whether
    expected estimated scheduled need needs require requires
""")
CLAUSE_BREAKS = words("""
    ; but while whereas although though however because since so which who where yet despite — instead
    aber sondern pero mais но
""")
JOINERS = words(", and or & ( ) plus und y et ， 、")
SUBJECTS = words("it they he she we i you there this its their your offers provides features accepts costs")
FUNCTION_WORDS = (
    AUXILIARIES
    | (MODALS - words("expected estimated scheduled need needs require requires"))
    | words("""
    i my me mine myself
    : - a an the of in on at to for from by with about as into onto over under up down out off through
    during between among against within per via than then that this these those it its itself they them
    their theirs he him his she her hers we us our you your yours yourself there here what whom whose how
    why also too very just only even still already again now currently really actually quite rather all any
    some each every both either such one ones own something anything everything someone anyone everyone
    please yes yeah oh well ok okay uh um etc s t having doing upon along around throughout towards
    additionally furthermore moreover therefore thus hence overall finally lastly meanwhile unfortunately
    according based including regarding following specifically generally typically usually often sometimes
    simply roughly nearly almost approx indeed definitely mr mrs passage passages source sources article
    summary information data provided given mentioned mentions noting themselves himself herself der die das
    den dem des ein eine einen einem einer ist sind wurde wurden wird hat haben ihr ihre ihren
    ihrem ihrer sie es im mit
    von vom zu zum zur für auf bei el la los las un una de del en su sus con por para ha sido está son fue
    que se le les du une est sont été votre vos avec pour dans au aux il di da è o os um uma à fait y a hay
    tiene gibt beträgt liegt составляет foi seu sua в на и с по из к у был была было ваш ваша это
""")
)
# Several words with one meaning, read as the single word that the lists above use.
PHRASES = {
    phrase.replace("_", " "): word
    for phrase, word in _aliases("""
    soldout=out_of_stock,sold_out stock=in_stock wifi=wi_fi takeout=take_out,take_away
    ontime=on_time,on_schedule switchedon=turned_on,switched_on,is_on_now
    switchedoff=turned_off,switched_off,is_off,are_off checkin=check_in,checking_in
    checkout=check_out,checking_out login=log_in,logged_in,sign_in,signed_in
    signup=sign_up,signed_up,signing_up kph=km_h,kilometers_per_hour mph=miles_per_hour email=e_mail
    transit=on_its_way,on_the_way,en_route pullrequest=pull_request sqm=square_meters,square_metres
    sqft=square_feet,sq_ft unitedstates=united_states,u_s unitedkingdom=united_kingdom newyork=new_york
    newjersey=new_jersey twofactor=two_factor multifactor=multi_factor dollar=us_dollar,us_dollars
    also=not_only,not_just and=as_well_as,along_with because=due_to,thanks_to,owing_to without=free_of
    free=free_of_charge,at_no_cost,at_no_charge denied=turned_down
    not=no_longer,yet_to,rather_than,instead_of,not_yet about=at_least,at_most,up_to,close_to
    over=no_less_than under=no_more_than now=right_now,at_the_moment
    everyday=every_day,seven_days_a_week,7_days_a_week nonstop=non_stop
    done=gone_through,went_through,all_set,taken_care_of percent=per_cent
""").items()
}
