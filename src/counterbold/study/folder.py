"""A study's output folder: who may write there, and what it remembers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from counterbold import store
from counterbold.errors import InputError
from counterbold.study.settings import Settings

SETTINGS, MODELS, CHECKPOINTS = "settings.json", "models", "checkpoints"
COUNTERFACTUALS, INDEX = "counterfactuals", "explained.json"
REPORT, SCANS, METRICS = "report.html", "scans.tsv", "metrics.json"
ANALYSES, FINDINGS, REPLICATES = "analyses", "analyses/findings.json", "replicates"
CHECKS, ANATOMY, RESULTS = "checks", "models/anatomy.json", "results"
OUTPUTS = (
    CHECKS,
    RESULTS,
    ANALYSES,
    REPLICATES,
    MODELS,
    CHECKPOINTS,
    COUNTERFACTUALS,
    INDEX,
    REPORT,
    SCANS,
    METRICS,
)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}; wait for it to end.") from None
    with lock:
        yield


def claim(out: Path, settings: Settings, facts: dict[str, Any]) -> None:
    """Begin a study in `out`, or make sure that the one there is this one.

    facts: what is known of the data, with their `digest`. The data may move, but not change.
    """
    if (out / SETTINGS).exists():
        earlier, known = read(out)
        before, now = _flat(earlier), _flat(settings)
        for name in sorted(before | now):
            if before.get(name) != now.get(name):
                raise InputError(
                    f"{out} holds a study with {name}={before.get(name)}, not {now.get(name)}. "
                    "Give the same settings to continue it, or another --out."
                )
        require_same_data(out, known, facts["digest"])
    elif taken := [name for name in OUTPUTS if (out / name).exists()]:
        raise InputError(f"{out / taken[0]} exists and is not from a study; give another --out.")
    store.save(out / SETTINGS, "study", store.Record(asdict(settings) | {"facts": facts}))


def read(out: Path) -> tuple[Settings, dict[str, Any]]:
    stored = store.load(out / SETTINGS, "study").settings
    facts = stored.pop("facts")
    return Settings(**stored), facts


def require_same_data(out: Path, facts: dict[str, Any], digest: str) -> None:
    if facts["digest"] != digest:
        raise InputError(
            f"The scans or labels differ from those that the study in {out} began with; "
            "give another --out."
        )


def _flat(settings: Settings) -> dict[str, Any]:
    plain = json.loads(json.dumps(asdict(settings)))
    label = plain.pop("source").get("label")
    model = {f"model {name}": value for name, value in plain.pop("model").items()}
    others = plain.pop("training") | plain.pop("options") | plain.pop("asked")
    plain.pop("drawing")  # the digest of the images speaks for it
    return {"label": label, **plain, **model, **others}
