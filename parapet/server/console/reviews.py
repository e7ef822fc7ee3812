"""The inbox and its history. Whatever is shown or answered here has passed the `approve` gate."""

from __future__ import annotations

import contextlib
from typing import Any

from fastapi import APIRouter, Request, Response

from parapet.gate.reviews import checked_note
from parapet.server.access import Plane
from parapet.server.console.pages import HOME, PageRoute, link, redirect, render
from parapet.server.console.sessions import SessionForm, SignedIn
from parapet.server.errors import Conflict, Forbidden, NotFound, Rejected
from parapet.server.operators import Operator
from parapet.server.plane import ControlPlane
from parapet.server.review_search import FleetReview, ReviewSearch
from parapet.store.review import MAX_NOTE_CHARS, Outcome, Review, is_review_id

router = APIRouter(route_class=PageRoute)

PAGE_SIZE = 20
MAX_INLINE_CHARS, MAX_INLINE_ARGUMENTS = 1500, 12

_ANSWERS: dict[str, Outcome] = {"approve": "approved", "reject": "rejected"}
_PICK = "pick-"


@router.get("/reviews")
def inbox(request: Request, plane: Plane, visitor: SignedIn, after: str = "", unsent: str = "") -> Response:
    operator, wanted = visitor.operator, _search(request)
    page = plane.reviews.page(operator, wanted, size=PAGE_SIZE, after=after or None)
    return render(
        request,
        "inbox",
        page=page,
        wanted=wanted,
        is_first=not after,
        unsent=bool(unsent),
        unanswerable=plane.reviews.unanswerable(operator),
        fits_inbox=_fits_inbox,
        **_about(plane, operator, page.reviews),
    )


@router.get("/history")
def history(request: Request, plane: Plane, visitor: SignedIn, after: str = "") -> Response:
    wanted = _search(request)
    page = plane.reviews.page(visitor.operator, wanted, size=PAGE_SIZE, after=after or None, answered=True)
    return render(request, "history", page=page, wanted=wanted, is_first=not after)


@router.get("/reviews/next")
def following(request: Request, plane: Plane, visitor: SignedIn, after: str = "") -> Response:
    """The review that comes behind one, or else the oldest."""
    wanted = _search(request)
    for start in dict.fromkeys((after or None, None)):
        for held in plane.reviews.page(visitor.operator, wanted, size=1, after=start).reviews:
            return redirect(link(f"{HOME}/{held.review.id}", **wanted._asdict()))
    return redirect(link(HOME, **wanted._asdict()))


@router.get("/reviews/several")
def several(request: Request, plane: Plane, visitor: SignedIn, answer: str = "", ids: str = "") -> Response:
    """What became of several answers, as the store has it."""
    operator, outcome = visitor.operator, _outcome(answer)
    results: list[tuple[FleetReview | str, bool]] = []
    for id in _limited(ids.split(",")):
        try:
            held = plane.reviews.get(operator, id)
            results.append((held, _has_answered(operator, held.review, outcome)))
        except (Conflict, Forbidden, NotFound) as why:
            results.append((str(why), False))
    obstacles = plane.reviews.obstacles([held for held, _ in results if isinstance(held, FleetReview)])
    return render(
        request, "several", outcome=outcome, results=results, obstacles=obstacles, wanted=_search(request)
    )


@router.get("/reviews/{review_id}")
def review(request: Request, plane: Plane, visitor: SignedIn, review_id: str, unsent: str = "") -> Response:
    return _review_page(request, plane, plane.reviews.get(visitor.operator, review_id), unsent=bool(unsent))


@router.post("/reviews/{review_id}")
def answer(request: Request, plane: Plane, visitor: SignedIn, form: SessionForm, review_id: str) -> Response:
    operator, outcome = visitor.operator, _outcome(form.get("answer", ""))
    try:
        held = plane.reviews.answer(operator, review_id, outcome, _note(form, review_id))
    except Conflict:
        held = plane.reviews.get(operator, review_id)
        if not _has_answered(operator, held.review, outcome):  # Else this is the second of a double click.
            return _review_page(request, plane, held, too_late=True)
    # Not to the inbox or the next review, whose button would arrive under a second click.
    return redirect(link(f"{HOME}/{held.review.id}", **_search(request)._asdict()))


@router.post("/reviews")
def answer_several(request: Request, plane: Plane, visitor: SignedIn, form: SessionForm) -> Response:
    outcome = _outcome(form.get("answer", ""))
    ids = _limited([name.removeprefix(_PICK) for name in form if name.startswith(_PICK)])
    notes = {id: _note(form, id) for id in ids}  # One that is refused must not leave the rest half answered.
    for id, note in notes.items():
        with contextlib.suppress(Conflict, Forbidden, NotFound):  # The next page says so.
            plane.reviews.answer(visitor.operator, id, outcome, note)
    given = {"answer": form["answer"], "ids": ",".join(ids), **_search(request)._asdict()}
    return redirect(link(f"{HOME}/several", **given))


def _review_page(
    request: Request, plane: ControlPlane, held: FleetReview, *, too_late: bool = False, unsent: bool = False
) -> Response:
    about = _about(plane, request.state.visitor.operator, [held])
    values = {"held": held, "too_late": too_late, "unsent": unsent, "wanted": _search(request), **about}
    return render(request, "review", Conflict.status if too_late else 200, **values)


def _about(plane: ControlPlane, operator: Operator, found: list[FleetReview]) -> dict[str, Any]:
    return {
        "obstacles": plane.reviews.obstacles(found),
        "approvable": {held.review.id: plane.reviews.approvable(operator, held) for held in found},
        "max_note": MAX_NOTE_CHARS,
    }


def _search(request: Request) -> ReviewSearch:
    wanted = ReviewSearch(*(request.query_params.get(name, "").strip() for name in ReviewSearch._fields))
    if "\0" in wanted.agent:
        raise Rejected("the filter 'agent' cannot have this value")
    return wanted


def _outcome(answer: str) -> Outcome:
    if answer not in _ANSWERS:
        raise Rejected("the answer must be approve or reject")
    return _ANSWERS[answer]


def _note(form: dict[str, str], id: str) -> str | None:
    """All that was typed for this review: on its page, on its card, and for the selection that it is in."""
    fields = ["note", f"note-{id}", *(["note-selected"] if _PICK + id in form else [])]
    try:
        return checked_note("\n".join(form[name].strip() for name in fields if name in form))
    except ValueError as error:
        raise Rejected(f"{error}, with that for the selected reviews: nothing was answered") from None


def _limited(ids: list[str]) -> list[str]:
    if not (0 < len(ids) <= PAGE_SIZE and all(map(is_review_id, ids))):
        raise Rejected(f"select from 1 to {PAGE_SIZE} reviews")
    return ids


def _has_answered(operator: Operator, review: Review, outcome: Outcome) -> bool:
    """Whether the operator gave this answer, and nobody has overturned it."""
    is_overturned = outcome == "approved" and review.status == "rejected"
    return not is_overturned and any(
        (each.by, each.outcome) == (operator.principal.uid, outcome) for each in review.answers
    )


def _fits_inbox(review: Review) -> bool:
    """A review that does not can be answered only on its own page, which shows all of it."""
    arguments = review.arguments or {}
    chars = sum(len(name) + len(value) for name, value in arguments.items())
    return len(arguments) <= MAX_INLINE_ARGUMENTS and chars <= MAX_INLINE_CHARS
