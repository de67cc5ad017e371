"""Every name, argument and option in the manual of release 0.1.0 still exists.

Add to these lists at each release. Remove a name only with an upgrade step in the changelog.
"""

import inspect
from ast import literal_eval
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import typer

import counterbold as cb
from counterbold import cli

DATA = Path(__file__).parent / "stored/format-1-full/data"

# The arguments before "*" may be given by position, so they keep their order.
FUNCTIONS = {
    "Classifier": "model classes layout window",
    "Classifier.from_folds": "",
    "Cohort.from_arrays": "arrays labels participants * kind regions standardize info tr events",
    "Regressor": "model",
    "analyse": "explainer test train",
    "attribute": "method classifier cohort target * baseline",
    "challenge": "result controls * retrain",
    "compare": "cohort out methods * folds",
    "evaluate": "result judge",
    "explainer": "method",
    "export": "result folder * parts controls summary surfaces group_only",
    "fetch_abide": "label * parcellation people folder",
    "flatten": "cohort size surfaces onto",
    "inventory": "cohort",
    "jobs": "count * slurm sbatch gpu folder devices nodes",
    "load": """data participants label * atlas networks columns layout kind variable select mask
        confounds events lag tr cache standardize jobs""",
    "load_atlas": "atlas * networks",
    "load_classifier": "folder",
    "load_explainer": "folder classifier * train",
    "load_result": "out",
    "probe": "result * real regions",
    "report": "result path analyses * controls summary surfaces group_only",
    "simulate": "effect * people regions frames planted size noise base shape seed",
    "summarize": "result * null permutations contrast retrain",
    "train_classifier": "cohort name * checkpoints weights",
}
METHODS_OF_OBJECTS = {
    "cohort.split": "test seed by",
    "cohort.subset": "",
    "cohort.where": "",
    "classifier.predict": "cohort",
    "classifier.save": "folder",
    "explainer.fit": "cohort classifier * checkpoints",
    "explainer.explain": """cohort * target freeze_regions freeze_frames only_network fewest_regions
        tolerance folder""",
    "explainer.edit": "cohort target",
    "explainer.save": "folder",
    "explainer.describe": "",
    "result.in_source": "",
    "summary.time_map": "source",
    "analyses.why_not": "",
    "analyses.why_wrong": "",
    "analyses.confusion": "",
    "analyses.counterfactual_confusion": "",
    "analyses.class_transfer": "",
    "analyses.percentile_test": "signed",
    "analyses.difference_of_averages": "",
    "analyses.exaggerate": "scans target iterations",
    "analyses.texture": "scans target early late",
    "analyses.injection_test": "features gain",
    "analyses.loss_curves": "",
    "analyses.agreement": "replicates",
}
ESTIMATES = "source target effect ci_low ci_high n_people p_corrected significant null"
# Attributes of objects, and columns of tables.
ATTRIBUTES = {
    "cohort": "atlas excluded space labels people",
    "cohort.atlas": "names networks coordinates",
    "scan": "name participant label array missing censored tr info first_frame",
    "truth": "regions connections task",
    "explanation": """original counterfactual difference predicted target status strength
        predicted_after probability_before probability_after""",
    "metrics": """scan participant label predicted target status proximity sparsity fc_proximity
        fc_sparsity judged transfer""",
    "drawn_metrics": "survives",
    "summary": "ignores_time contrast null.description",
    "summary.regions": f"region measure {ESTIMATES}",
    "summary.connections": ESTIMATES,
    "summary.networks": ESTIMATES,
    "summary.time": f"frame measure {ESTIMATES}",
    "summary.ranking": "region shared rank_a rank_b",
    "summary.hubs": "source region",
    "verdicts": "control outcome verdict value",
    "attributions": "regions",
    "comparison": "tests scans",
    "comparison.table": """frechet fc_frechet frechet_scans region_auc ms_per_scan megabytes
        training_seconds""",
}

EVERY_METHODS_OPTIONS = {"strength": 1.0, "retries": 3, "prior": None, "tune": 4, "window": 64}
EVERY_METHODS_OPTIONS |= {"preset": "compact", "minutes": 1, "max_steps": 1, "seed": 0}
EVERY_METHODS_OPTIONS |= {"device": "cpu", "precision": "float32"}
METHOD_OPTIONS = [
    "anchored",
    "attack",
    "swap",
    "dreamr delta_t=256 fractions=4 phases=7 gaussian_start=False guide='window' refresh='step'",
    "dreamr backbone='unet' estimate='one_shot' distillation='direct' start='inversion'",
    "dreamr guide='scan' refresh='fraction' backbone='bolt' estimate='nested' start='noise'",
    "dreamr estimate='noisy' distillation='phases' cuts='128/512'",
    "dime gaussian_start=True steps=200 tau=60 lambda_p=30 lambda_1=0.05",
    "diffscm gaussian_start=True steps=100 tau=75 noisy_classifier=True",
    "dvce gaussian_start=True steps=200 tau=100 c_c=0.1 c_d=0.15 cone=30",
    "dive width=8 rate=0.1 latent=128 beta=0.001 candidates=8 steps=20 fisher=True",
    "dive lambda_x=10 lambda_z=1 lambda_div=1",
    "latentshift width=8 rate=0.1 latent=192",
    "chexplain width=8 rate=0.1 styles=512 directions=64 kept=32 references=48 lambda_adv=1",
    "dartagnan width=8 rate=0.1 latent=192 lambda_adv=1 lambda_expert=1 lambda_distance=1",
    "cag updates=2000 critic_steps=5 rate=0.1 blocks=6 residual=True conditional=True batch=16",
    "cag beta1=0.5 lambda_gp=10 lambda_cls=1 lambda_rec=10 lambda_c=1",
]
ATTRIBUTIONS = {
    "gradient": {},
    "integrated_gradients": {"steps": 4},
    "occlusion": {"frames": 16, "pixels": 4},
    "grad_cam": {"layer": None},
    "rise": {"masks": 8, "keep": 0.5, "cell": 16},
}
CONTROLS = """accuracy judge attack realism confounds guidance_off top_regions identity copies
    halves folds simpler randomised shuffled_labels seeds strengths planted"""
EXPORT_PARTS = "report tables maps svg pdf counterfactuals"

READING = """--participants --label --atlas --networks --columns --layout --kind --variable --select
    --mask --confounds --events --lag --tr --no-cache"""
CHECKING = "--controls --null --permutations --contrast"
JOBS = "--jobs --slurm --sbatch --device --precision"
FITTING = f"""{READING} {CHECKING} {JOBS} --devices --nodes --out --classifier --method --target
    --test --folds --split --freeze-regions --freeze-frames --only-network --fewest-regions --draw
    --size --surface --preset --max-steps --seed --minutes --strength --prior --set --weights
    --trust --classes --model-layout --model-window --tolerance"""
COMMANDS = {
    "demo": "--out",
    "inspect": f"{READING} --json",
    "run": FITTING,
    "fit": FITTING,
    "explain": f"{CHECKING} {JOBS} --devices --nodes --trust",
    "check": f"{CHECKING} {JOBS} --devices --nodes --trust",
    "analyse": "--only --replicates --trust",
    "report": "--surface",
    "export": "--out --parts --group-only --surface",
    "compare": f"""{READING} {JOBS} --out --method --set --minutes --classifier --folds --each-atlas
        --attributions --planted --fid --fid-weights""",
}


class Study:
    """One of each object that the manual names."""

    def __init__(self, folder):
        simulated, self.truth = cb.simulate(people=40, regions=6, frames=32, planted=3, size=2.0)
        np.save(folder / "scans.npy", np.stack([scan.array for scan in simulated]))
        people = zip(simulated.participants, simulated.labels, strict=True)
        (folder / "people.csv").write_text("\n".join(["id,group", *map(",".join, people)]))
        regions = (f"{i + 1}\tarea{i}\t{'AB'[i % 2]}" for i in range(6))
        (folder / "atlas.tsv").write_text("\n".join(["index\tname\tnetwork", *regions]))
        self.cohort = cb.load(
            folder / "scans.npy", folder / "people.csv", "group", atlas=folder / "atlas.tsv"
        )
        self.train, self.test = self.cohort.split()
        self.classifier = cb.train_classifier(self.train)
        self.explainer = cb.explainer(device="cpu").fit(self.train, self.classifier)
        self.result = self.explainer.explain(self.test)
        self.scan, self.explanation = self.cohort[0], self.result[0]
        self.metrics, self.summary = cb.evaluate(self.result), cb.summarize(self.result)
        self.verdicts = cb.challenge(self.result, "accuracy")
        self.analyses = cb.analyse(self.explainer, self.test, self.train)
        self.attributions = cb.attribute("gradient", self.classifier, self.test)
        self.comparison = cb.compare(
            self.cohort,
            folder / "compared",
            "attack swap",
            classifier="connectivity",
            folds=1,
            planted=["area0"],
            device="cpu",
        )

        volumes = cb.load(
            DATA / "volumes.nii", DATA / "people.csv", "group", mask=DATA / "mask.nii", kind="map"
        )
        train, test = cb.flatten(volumes, onto="slices").split()
        explainer = cb.explainer(device="cpu").fit(train, cb.train_classifier(train, "pattern"))
        self.drawn_metrics = cb.evaluate(explainer.explain(test))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COUNTERBOLD_CACHE", str(tmp_path_factory.mktemp("cache")))
        return Study(tmp_path_factory.mktemp("study"))


def assert_takes(function, arguments):
    ordered, _, named = (part.split() for part in arguments.partition("*"))
    parameters = inspect.signature(function).parameters
    assert list(parameters)[: len(ordered)] == ordered
    assert all(parameters[name].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD for name in ordered)
    assert set(named) <= set(parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_its_arguments(name):
    assert_takes(attrgetter(name)(cb), FUNCTIONS[name])


@pytest.mark.parametrize("name", METHODS_OF_OBJECTS)
def test_an_objects_method_takes_its_arguments(study, name):
    assert_takes(attrgetter(name)(study), METHODS_OF_OBJECTS[name])


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_an_object_has_its_attributes_and_a_table_its_columns(study, name):
    for attribute in ATTRIBUTES[name].split():
        attrgetter(f"{name}.{attribute}")(study)  # raises if it is gone


@pytest.mark.parametrize("line", METHOD_OPTIONS)
def test_a_method_takes_its_options(line):
    method, *pairs = line.split()
    options = {name: literal_eval(value) for name, value in (pair.split("=") for pair in pairs)}
    assert isinstance(cb.explainer(method, **EVERY_METHODS_OPTIONS, **options), cb.Explainer)


def test_the_attributions_take_their_options(study):
    classifier = cb.train_classifier(study.train, "bolt", max_steps=1, device="cpu")
    for name, options in ATTRIBUTIONS.items():
        (attribution,) = cb.attribute(name, classifier, study.test[:1], **options)
        assert attribution.shape == study.test[0].array.shape


def test_the_classifiers_controls_judges_and_parts_go_by_their_names(study, tmp_path):
    with pytest.raises(ValueError) as refusal:
        cb.train_classifier(study.train, "unknown")
    assert refusal.type is cb.InputError
    for name in ("auto", "connectivity", "pattern", "bolt", "cnn", "vgg16"):
        assert name in str(refusal.value)
    verdicts = cb.challenge(study.result, [*CONTROLS.split(), "occlusion", "cheap", "none"])
    assert set(CONTROLS.split()) <= set(verdicts.control)
    for judge in ("connectivity", "pattern", study.train, study.classifier):
        assert "transfer" in cb.evaluate(study.result, judge=judge)
    assert "missing_regions" in cb.inventory(study.cohort)
    assert cb.export(study.result, tmp_path / "export", parts=EXPORT_PARTS.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_its_options(name):
    command = typer.main.get_command(cli.app).commands[name]
    options = {flag for option in command.params for flag in option.opts + option.secondary_opts}
    assert not set(COMMANDS[name].split()) - options
