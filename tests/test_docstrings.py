"""Whatever users call is documented in full, and its example runs."""

import doctest
import inspect

import pytest

import counterbold as cb

METHODS = {
    "Classifier": ["from_folds", "predict", "accuracy"],
    "Cohort": ["from_arrays", "split", "subset", "where"],
    "Explainer": ["fit", "explain", "edit", "save", "describe"],
    "Explanation": ["region_change", "to_image"],
}
CALLABLES = {name: getattr(cb, name) for name in cb.__all__} | {
    f"{owner}.{name}": getattr(getattr(cb, owner), name)
    for owner, names in METHODS.items()
    for name in names
}
# Users get these from a function, and do not make them.
RETURNED = {"Atlas", "Cohort", "Explainer", "Explanation", "InputError", "Result"}


@pytest.mark.parametrize("name", sorted(CALLABLES.keys() - RETURNED))
def test_a_docstring_has_every_argument_the_result_and_an_example(name):
    function = CALLABLES[name]
    text, signature = inspect.getdoc(function), inspect.signature(function)
    assert not [p for p in signature.parameters if p != "self" and f"{p}:" not in text]
    if not inspect.isclass(function) and signature.return_annotation not in (None, "None"):
        assert "Returns:" in text or "Yields:" in text
    assert ">>> " in text


@pytest.mark.parametrize("name", sorted(CALLABLES))
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(CALLABLES[name])
    example = doctest.DocTestParser().get_doctest(text, {"cb": cb}, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0
