"""Prints how many tests passed and failed. Arguments: pytest's JUnit report and its exit status."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def main(report: Path, status: int) -> None:
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = [{part.tag for part in case} for case in cases]
    failed = sum(bool(tags & {"failure", "error"}) for tags in outcomes)
    passed = sum(not tags & {"failure", "error", "skipped"} for tags in outcomes)
    # pytest can also fail as a whole.
    print(passed, failed or int(status != 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
