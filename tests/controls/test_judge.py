from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

import counterbold as cb
from counterbold.features.connectivity import connectivity, edges


@pytest.fixture(scope="module")
def result(planted):
    train, _, _, classifier = planted
    return cb.explainer("attack", device="cpu").fit(train, classifier).explain(train)


def swapped(result):
    """Each counterfactual is a real scan of the target class."""
    real = {
        label: [e.original for e in result if e.label == label] for label in ("case", "control")
    }
    return [replace(e, counterfactual=real[e.target][i % 20]) for i, e in enumerate(result)]


def test_transfer_is_none_without_an_edit_and_full_for_real_scans(result):
    unchanged = cb.evaluate(replace(e, counterfactual=e.original) for e in result)
    assert unchanged.transfer.sum() == 0
    assert list(unchanged.transfer.isna()) == list(unchanged.judged == unchanged.target)
    assert cb.evaluate(swapped(result)).transfer.mean() > 0.9


def test_the_judge_is_scikit_learns_support_vector_machine(result, planted):
    def features(arrays):
        return edges(connectivity(torch.tensor(np.stack(list(arrays)))))

    others = planted[1]
    svm = SVC(C=10, class_weight="balanced").fit(features(s.array for s in others), others.labels)
    table = cb.evaluate(result, judge=others)
    assert list(table.judged) == list(svm.predict(features(e.original for e in result)))
    moved = svm.predict(features(e.counterfactual for e in result)) == table.target
    assert list(table.transfer.dropna()) == list(moved[table.judged != table.target])
    with pytest.raises(cb.InputError, match="other people than sub-"):
        cb.evaluate(result, judge=planted[0])


def test_nobody_is_judged_by_a_model_that_saw_their_other_scans(result):
    labels = np.random.default_rng(0).choice(["case", "control"], len(result))
    noise = np.random.default_rng(1).standard_normal((3, 64, 20)).astype(np.float32) / 10
    repeated = [
        replace(e, scan=f"{e.scan}-{run}", label=str(label), original=e.original + noise[run])
        for e, label in zip(result, labels, strict=True)
        for run in range(3)
    ]
    table = cb.evaluate(repeated)
    assert (table.judged == table.label).mean() < 0.7


def test_without_labels_there_is_no_judge(result):
    unlabelled = [replace(e, label=None) for e in result]
    assert cb.evaluate(unlabelled).transfer.isna().all()
    with pytest.raises(cb.InputError, match="true labels"):
        cb.probe(unlabelled)


def test_the_probe_learns_only_from_edits_that_carry_the_evidence(result):
    assert cb.probe(result, real=True)["auc"] > 0.95
    assert cb.probe(swapped(result))["auc"] > 0.95
    assert cb.probe(replace(e, counterfactual=e.original) for e in result)["auc"] < 0.1
