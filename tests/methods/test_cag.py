import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score

import counterbold as cb
from counterbold import store
from counterbold.data.units import unit_range
from counterbold.methods.generative import cag_losses
from counterbold.methods.generative.cag import PRESETS
from counterbold.methods.generative.cag_layouts import MapLayout
from counterbold.networks.convolutional import Vgg16
from counterbold.networks.stargan import Critic, GanShape, Generator
from counterbold.runtime import trainer
from tests.support.literal import gan as literal_gan
from tests.support.models import depends_on_rounding
from tests.support.scans import blobs, counterfactuals, statuses


def cag(cohort, classifier, **options):
    options = {"device": "cpu", "precision": "float32", "retries": 0, "rate": 1e-3} | options
    return cb.explainer("cag", **options).fit(cohort, classifier)


@pytest.fixture(scope="module")
def blob():
    cohort, truth = cb.simulate("blob", people=160, shape=(16, 24), size=1.5)
    train, test = cohort.split(0.25)
    return train, test, truth, cb.train_classifier(train, "cnn", max_steps=200, device="cpu")


@pytest.mark.parametrize("loss", ["critic_loss", "generator_loss"])
@pytest.mark.parametrize(
    ("size", "modern"), [((1, 18, 29), False), ((1, 16, 24), True), ((5, 1, 37), True)]
)
def test_the_losses_and_their_gradients_equal_plain_stargans(loss, size, modern):
    spatial = (size[1] > 1, True)
    shape = GanShape((4, 6, 8), 1, (4, 8), modern, modern, True)
    generator = Generator(size[0], 3, spatial, shape)
    critic = Critic(size[0], 3, spatial, shape, size[1:])
    networks = torch.nn.ModuleList([generator, critic])
    for weight in networks.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    x = torch.rand(4, *size)
    classes = torch.tensor([0, 1, 2, 0])
    batch = cag_losses.Batch(x, x > 0.1, classes, classes.flip(0), lambda y: y.square().mean())
    weights = cag_losses.Weights(10, 1, 10, 1, identity=modern, span=8 if size[1] == 1 else 1)
    results = []
    for module in (cag_losses, literal_gan):
        torch.manual_seed(1)
        terms = getattr(module, loss)(*networks, batch, weights)
        total = sum(terms.values()) if isinstance(terms, dict) else terms
        trained = (critic if loss == "critic_loss" else generator).parameters()
        results.append((total, *torch.autograd.grad(total, list(trained))))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)


def test_the_paper_networks_have_the_papers_sizes():
    paper = PRESETS["paper"]
    shape = MapLayout((50, 140)).gan_shape("paper", paper.blocks, paper.residual, paper.conditional)
    generator = Generator(1, 7, (True, True), shape)
    sizes = []
    for layer in (*generator.down, *generator.up):
        layer.register_forward_hook(lambda _, x, y: sizes.append(tuple(y.shape[1:])))
    x = torch.rand(1, 1, 50, 140)
    out = generator(x, torch.tensor([3]))
    down = [(128, 28, 72), (256, 14, 36), (256, 7, 18)]
    assert sizes == [*down, *down[1::-1], (64, 56, 144)]
    assert out.shape == x.shape and 0 <= out.min() <= out.max() <= 1
    critic = Critic(1, 7, (True, True), shape, (50, 140))
    assert critic.activations(x)[-1].shape == (1, 1024, 1, 4)
    assert Vgg16((50, 140), 7).head[1].in_features == 2048


def test_a_map_is_rescaled_within_its_mask():
    x = torch.tensor([[9.0, 2, 4, 6], [9, 3, 3, 3]])
    low, span = unit_range(x, x < 9)
    assert ((x - low) / span)[:, 1:].tolist() == [[0, 0.5, 1], [0, 0, 0]]


@pytest.mark.parametrize("method", [pytest.param("cag", marks=depends_on_rounding), "anchored"])
def test_a_planted_blob_is_found(blob, method):
    train, test, truth, classifier = blob
    brief = {"updates": 750, "critic_steps": 1, "rate": 1e-3} if method == "cag" else {}
    explainer = cb.explainer(method, **brief, device="cpu", precision="float32").fit(
        train, classifier
    )
    result = explainer.explain(test)
    assert statuses(result) == {"flipped"}
    for _, rows in cb.summarize(result).regions.query("measure == 'activation'").groupby("target"):
        raised = rows.effect * (1 if rows.target.iloc[0] == "case" else -1)
        assert roc_auc_score(np.isin(range(16 * 24), truth.regions), raised) > 0.97
        assert raised.argmax() in truth.regions


def test_repeated_edits_grow_only_with_the_identity_loss(blob):
    train, test, _, classifier = blob

    def agreement_of_steps(**options):
        explainer = cag(train, classifier, updates=600, critic_steps=1, **options)
        iterates = cb.analyse(explainer, test, train).exaggerate(test, iterations=4)
        steps = np.diff([[scan.array for scan in iterate] for iterate in iterates], axis=0)
        return np.corrcoef(steps[-2].ravel(), steps[-1].ravel())[0, 1]

    assert agreement_of_steps() > 0.5
    assert agreement_of_steps(identity=False) < 0


def test_a_map_is_not_rescaled_between_repeated_edits(blob, monkeypatch):
    train, test, _, classifier = blob
    explainer = cag(train, classifier, max_steps=0)
    monkeypatch.setattr(Generator, "forward", lambda self, x, target: x + x.square() / 10)
    x = test[0].array
    expected = (x - x.min()) / np.ptp(x)
    for iterate in cb.analyse(explainer, test, train).exaggerate(test[:1], iterations=3):
        np.testing.assert_allclose((iterate[0].array - x.min()) / np.ptp(x), expected, atol=1e-5)
        expected = expected + expected**2 / 10
    assert explainer.fits[0].method.passes == 1


def test_only_the_last_loss_ties_it_to_the_classifier(blob):
    train, test, _, classifier = blob
    other = cb.Classifier(lambda x: x[:, 0, :2], classifier.classes)

    def edits(model, **options):
        explainer = cag(train, model, max_steps=9, **options)
        return np.array([[s.array for s in explainer.edit(test[:2], t)] for t in model.classes])

    free = edits(classifier, lambda_c=0.0)
    assert np.array_equal(free, edits(other, lambda_c=0.0))
    assert not np.allclose(*free)
    assert not np.allclose(edits(classifier), edits(other))


@pytest.mark.parametrize("shape", [(48,), (2, 24)])
def test_vectors_need_no_image(shape):
    train, test = blobs(shape)
    result = cag(train, cb.train_classifier(train, "cnn", max_steps=100), max_steps=600).explain(
        test, "all"
    )
    assert np.mean([e.status == "flipped" for e in result]) > 0.95
    assert not any(e.difference.ravel()[0] for e in result)


def test_the_paper_preset_trains_with_five_critic_steps(blob):
    train, test, _, classifier = blob
    explainer = cag(train, classifier, preset="paper", max_steps=6, batch=2)
    curves = explainer.describe()["curves"]
    assert (len(curves["critic: penalty"]), len(curves["generator: cycle"])) == (5, 1)
    assert statuses(explainer.explain(test[:2])) <= {"flipped", "not_flipped"}


def test_interrupted_training_continues_to_the_same_end(blob, tmp_path, monkeypatch):
    train, test, _, classifier = blob
    unbroken = cag(train, classifier, max_steps=9)
    step = trainer.Trainer.step
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "CHECKPOINT_SHARE", 1e9)
    explainer = cb.explainer(
        "cag", device="cpu", precision="float32", retries=0, rate=1e-3, max_steps=9
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "step", lambda *a: step(*a) if a[3] < 4 else 1 / 0)
        explainer.fit(train, classifier, tmp_path)
    resumed = explainer.fit(train, classifier, tmp_path)
    assert resumed.describe() == unbroken.describe()
    assert np.array_equal(*(counterfactuals(e.explain(test)) for e in (resumed, unbroken)))


def test_other_shapes_and_bad_settings_are_refused(blob):
    train, test, _, classifier = blob
    turned = cb.Cohort.from_arrays([scan.array.T for scan in test], kind="map")
    with pytest.raises(cb.InputError, match="expects maps of 16 × 24, not 24 × 16"):
        cag(train, classifier, max_steps=0).explain(turned)
    with pytest.raises(cb.InputError, match="critic_steps cannot be 0"):
        cb.explainer("cag", critic_steps=0)
    with pytest.raises(cb.InputError, match="VGG16 takes images"):
        cb.train_classifier(blobs((48,))[0], "vgg16")


def test_vgg16_starts_from_a_folder_or_the_hub(blob, tmp_path, monkeypatch):
    trunk = Vgg16((32, 32), 2).features.state_dict()
    file = tmp_path / "model.safetensors"
    safetensors.torch.save_file(
        store.nest("features", trunk) | {"head.fc.bias": torch.ones(1)}, file
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: file)
    for weights in (tmp_path, None):
        classifier = cb.train_classifier(
            blob[0], "vgg16", weights=weights, max_steps=0, device="cpu"
        )
        torch.testing.assert_close(classifier.model.features.state_dict(), trunk)
    for start, first_trained in ((tmp_path, 17), ("none", 0)):
        before, after = (
            cb.train_classifier(
                blob[0], "vgg16", weights=start, max_steps=steps, device="cpu"
            ).model.features.state_dict()
            for steps in (0, 1)
        )
        changed = [name for name in before if not torch.equal(before[name], after[name])]
        assert changed == [name for name in before if int(name.split(".")[0]) >= first_trained]
    scratch = cb.train_classifier(blob[0], "vgg16", weights="none", max_steps=2, device="cpu")
    scratch.save(tmp_path)
    torch.testing.assert_close(
        cb.load_classifier(tmp_path, "cpu").scores(blob[1]), scratch.scores(blob[1])
    )
    result = cag(blob[0][:20], scratch, max_steps=0).explain(blob[1][:2])
    assert "without ImageNet" in cb.report(result, tmp_path / "r.html").html
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: 1 / 0)
    with pytest.raises(cb.InputError, match="give a folder as weights"):
        cb.train_classifier(blob[0], "vgg16")
