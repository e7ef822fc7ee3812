"""A large refund waits for a manager, who answers from a second terminal.

    python examples/refund_review.py 2> audit.log

It uses the starter policies, and keeps the review under .parapet/ in the current folder.
"""

import shlex
from pathlib import Path

import parapet
from parapet import GovernanceDenied, GovernanceReviewRequired, Principal, governance, governed_tool

POLICIES = Path(__file__).resolve().parents[1] / "policies"


@governed_tool
def refund(order_id: str, amount: float) -> str:
    return f"Refunded {amount:.2f} on order {order_id}"


def main() -> None:
    governor = parapet.configure(POLICIES)
    with governance(Principal("alice", roles="support")) as session:
        try:
            print(refund("A1", 250))
            return
        except GovernanceReviewRequired as held:
            review_id = held.review_id
        except GovernanceDenied as denied:  # An earlier run's rejection stands for a day.
            print(f"Not refunded: {denied}")
            return

        options = f"--as maria --role manager --policies {shlex.quote(str(POLICIES))}"
        print("The refund is held. In a second terminal, in this folder, run:")
        print(f"  parapet reviews show {review_id} {options}")
        print(f"  parapet reviews approve {review_id} {options}")

        status = governor.reviews.wait(review_id, timeout=600)
        if status == "approved":
            print(refund(**session.held[0].args))
        else:
            print(f"Not refunded: the review is {status}")


if __name__ == "__main__":
    main()
