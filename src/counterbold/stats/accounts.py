"""The test in words: who was tested, what was allowed for, and what could not be tested."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from counterbold.differences.comparison import Account
from counterbold.differences.nuisances import plain_name
from counterbold.differences.views import Pair
from counterbold.errors import listed


def describe_test(accounts: Mapping[Pair, Account], permutations: int, tested_scans: str) -> str:
    """Write the paragraph that says how the pairs of classes were tested.

    tested_scans: "training" or "explained".
    """
    tested = [account for account in accounts.values() if not account.obstacle]
    pairs_by_obstacle = defaultdict(list)
    for pair, account in accounts.items():
        if account.obstacle:
            pairs_by_obstacle[account.obstacle].append(" against ".join(pair))
    if not tested:
        return f"Nothing is tested, since {', and '.join(pairs_by_obstacle)}."
    sentences = [
        _describe_shuffling(tested, permutations),
        f"The test used the {tested_scans} scans.",
    ]
    sentences += [*_describe_adjustments(tested), *_describe_omissions(tested)]
    for obstacle, pairs in pairs_by_obstacle.items():
        sentences.append(f"Nothing is tested for {listed(pairs)}, since {obstacle}.")
    return " ".join(sentences)


def _describe_shuffling(accounts: list[Account], permutations: int) -> str:
    people = _count_or_range(account.people for account in accounts)
    who = "one person" if people == "1" else f"{people} people"
    clauses = [f"The labels of {who} were shuffled {permutations} times"]
    if strata := [account.within for account in accounts if account.within]:
        clauses.append(f"within each {listed(dict.fromkeys(strata))}")
    if any(account.has_relatives for account in accounts):
        clauses.append("with relatives moving together")
    if len(accounts) > 1:
        clauses.append("for each pair of classes")
    return ", ".join(clauses) + "."


def _describe_adjustments(accounts: list[Account]) -> Iterable[str]:
    if adjusted := [name for account in accounts for name in account.adjusted]:
        yield f"It allows for {listed(map(plain_name, dict.fromkeys(adjusted)))}."
    if any(account.is_cut for account in accounts):
        yield "The design sets the scans' lengths, so they were compared over equally many frames."
    if label := accounts[0].label:
        yield f"The label itself is {label}, which is therefore no nuisance."


def _describe_omissions(accounts: list[Account]) -> Iterable[str]:
    for name in dict.fromkeys(name for account in accounts for name in account.unknown):
        scans = _count_or_range(account.unknown.get(name, 0) for account in accounts)
        noun = "scan" if scans == "1" else "scans"
        yield f"It leaves out {scans} {noun} without a value of {plain_name(name)}."
    if any(account.unmatched for account in accounts):
        people = _count_or_range(account.unmatched for account in accounts)
        noun = "person" if people == "1" else "people"
        yield f"It leaves out {people} {noun} with nobody of another label to be compared with."


def _count_or_range(counts: Iterable[int]) -> str:
    """One count, or their range over the pairs of classes."""
    ordered = sorted(set(counts))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])
