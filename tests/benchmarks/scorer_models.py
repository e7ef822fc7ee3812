"""How the time of the `nli` scorer grows with its sources. For accuracy, use `parapet calibrate`.

python -m tests.benchmarks.scorer_models
"""

import json
import random
import time

from parapet.scorers import NLI

ANSWER = "Order Z-1 has shipped with DHL. It should arrive in Lisbon on March 5, 2027."
RECORD = {"order": "Z-1", "status": "shipped", "carrier": "DHL", "city": "Lisbon", "eta": "2027-03-05"}
CITIES = ["Oslo", "Lyon", "Porto", "Graz", "Leeds", "Turin"]


def prose(size, draw):
    filler = [
        f"Parcel {draw.randrange(10**6)} left the depot in {draw.choice(CITIES)} after {draw.randrange(9)} days."
        for _ in range(size // 50)
    ]
    return " ".join([*filler, ANSWER])


def records(size, draw):
    filler = [
        RECORD | {"order": f"B-{number}", "carrier": "UPS", "city": draw.choice(CITIES)}
        for number in range(size // 100)
    ]
    return json.dumps([*filler, RECORD])


def main():
    scorer = NLI()
    scorer.warm()
    scorer.score(ANSWER, [ANSWER])
    for write in (prose, records):
        for size in (10_000, 100_000, 1_000_000):
            source = write(size, random.Random(0))
            started = time.process_time()
            verdict = scorer.score(ANSWER, [source])
            seconds = time.process_time() - started
            print(
                f"{write.__name__:8}{len(source) / 1000:6.0f} kB{seconds:7.2f} s  score {verdict.score:.2f}"
            )


if __name__ == "__main__":
    main()
