"""Run the official JSON-Schema-Test-Suite against the checker.

    python3 bench/schema_suite.py JSON-Schema-Test-Suite/tests/draft2020-12

A folder named draft4, draft6 or draft7 is read by that draft's rules.
Exits 1 on any wrong verdict, or if fewer than 75% of the cases get a verdict.
"""

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from adapter_schema import checker

LEAST_SHARE_JUDGED = 0.75


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the JSON-Schema-Test-Suite against the checker.")
    parser.add_argument("folder", type=Path, help="the suite's folder for one draft")
    folder: Path = parser.parse_args().folder
    # The suite leaves the older drafts' schemas without a $schema.
    old = re.fullmatch(r"draft([467])", folder.name)
    dialect = {"$schema": f"http://json-schema.org/draft-0{old[1]}/schema#"} if old else {}
    right = wrong = 0
    refused: Counter[str] = Counter()
    for path in sorted(folder.glob("*.json")):
        for group in json.loads(path.read_bytes()):
            try:
                problem = checker(dialect | schema if isinstance(schema := group["schema"], dict) else schema)
            except ValueError:
                refused[path.stem] += len(group["tests"])
                continue
            for case in group["tests"]:
                if (problem(case["data"]) is None) == case["valid"]:
                    right += 1
                else:
                    wrong += 1
                    print(f"wrong: {path.name}: {group['description']}: {case['description']}")
    total = right + wrong + refused.total()
    if not total:
        parser.error(f"no test cases in {folder}")
    judged = (right + wrong) / total
    for name, count in refused.most_common():
        print(f"refused {count:3} in {name}")
    print(
        f"{total} cases: {right} right, {wrong} wrong, {refused.total()} refused ({judged:.1%} not refused)"
    )
    return 1 if wrong or judged < LEAST_SHARE_JUDGED else 0


if __name__ == "__main__":
    sys.exit(main())
