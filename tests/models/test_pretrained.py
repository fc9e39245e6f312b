"""Pretrained encoders, on tiny models that the tests save, and on real ones from the hub."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import d3rl
from d3rl.agent.vision import cache
from d3rl.dataset import FrameStackTransitionPicker, MDPDataset
from d3rl.engine import model_file
from d3rl.models import PretrainedEncoderFactory
from d3rl.models.torch.backbone import Backbone
from d3rl.preprocessing import PixelObservationScaler, StandardObservationScaler
from tests.algos.goals import helpers as goal_helpers
from tests.conftest import ROOT
from tests.helpers import (
    GOAL_REACHERS,
    LEARNERS,
    MODEL_BASED,
    QUIET,
    download_or_skip,
    greedy_actions,
    is_discrete,
    small,
)

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.xdist_group("transformers")  # it takes seconds to import

N, MEAN, STD = 40, [0.2, 0.4, 0.6], [0.1, 0.2, 0.3]
LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = {**LAYERS, "intermediate_size": 8, "image_size": 16, "patch_size": 4}
TINY = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"},
    "dinov2": {**LAYERS, "image_size": 16, "patch_size": 4},
    "vit": VIT,
    "clip": {"vision_config": VIT, "text_config": {**LAYERS, "intermediate_size": 8}},
}


def saved_model(kind="resnet", folder="tiny"):
    config = transformers.AutoConfig.for_model(kind, **TINY[kind])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor = {"size": {"shortest_edge": 16}, "image_mean": MEAN, "image_std": STD}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return Path(folder)


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    monkeypatch.setenv("D3RL_CACHE", str(tmp_path / "cache"))
    saved_model()
    return lambda **settings: PretrainedEncoderFactory(
        "tiny", **{"grid": 2, "hidden_units": [16]} | settings
    )


@pytest.fixture
def frames_seen(monkeypatch):
    """The sizes of the batches of frames that the backbone has encoded."""
    sizes, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x)
    )
    return sizes


def camera_data(discrete=False, seed=0, with_state=True, **options):
    """A bright square lies to the left or to the right, and the action says where."""
    rng = np.random.default_rng(seed)
    images, side = rng.integers(1, 60, (N, 3, 12, 12), dtype=np.uint8), rng.integers(2, size=N)
    for image, left in zip(images, 6 * side, strict=True):
        image[:, 3:9, left : left + 6] = 250
    seen = {"camera": images, "state": rng.normal(50, 9, (N, 2))} if with_state else images
    step = np.arange(N)
    actions = side if discrete else side[:, None] - 0.5
    return MDPDataset(seen, actions, rng.normal(size=N), step % 20 == 9, step % 20 == 19, **options)


def everything(algo):
    state = d3rl.core.trees.leaves(algo.checkpoint_state()["modules"])
    return [x.clone() for x in state if torch.is_tensor(x)]


@pytest.mark.parametrize("kind", TINY)
def test_features_are_the_models_own_on_its_own_normalisation(kind):
    backbone = PretrainedEncoderFactory(saved_model(kind), grid=2).load((3, 16, 16))
    model = transformers.AutoModel.from_pretrained("tiny").eval()
    images = torch.randint(1, 256, (2, 3, 16, 16)).float()
    pixels = (images / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    hidden = getattr(model, "vision_model", model)(pixels).last_hidden_state
    maps = hidden if kind == "resnet" else hidden[:, 1:].reshape(2, 4, 4, 8).permute(0, 3, 1, 2)
    expected = maps.reshape(2, 8, 2, 2, 2, 2).mean((3, 5))
    torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "width"), [("facebook/dinov2-small", 384), ("microsoft/resnet-50", 2048)]
)
def test_real_weights_give_the_features_that_transformers_gives(name, width):
    model = download_or_skip(name)
    image = torch.linspace(1, 255, 3 * 224 * 224).reshape(1, 3, 224, 224).round()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        hidden = model((image / 255 - mean) / std).last_hidden_state
        found = PretrainedEncoderFactory(name, grid=1).load((3, 224, 224))(image)
    expected = hidden.mean((2, 3)) if hidden.dim() == 4 else hidden[:, 1:].mean(1)
    assert found.shape == (1, width, 1, 1)
    torch.testing.assert_close(found.flatten(1), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_real_weights_are_fine_tuned_down_to_the_first_layer(name):
    first = next(p for p in download_or_skip(name).parameters() if p.dim() == 4)
    encoder = PretrainedEncoderFactory(name, frozen=False, image_size=56, grid=2)
    algo = small("bc", encoder=encoder, batch_size=2)
    algo.fit(camera_data(), 1, **QUIET)
    tuned = next(p for p in algo._vision.backbone.parameters() if p.dim() == 4)
    # Adam's first step moves a weight by its learning rate.
    assert (tuned - first).abs().max().item() == pytest.approx(1e-5, rel=0.02)


def test_iql_holds_one_copy_and_encodes_each_frame_once(tiny, frames_seen):
    data, algo = camera_data(), small("iql", encoder=tiny())
    algo.fit(data, 30, **QUIET)
    assert sum(frames_seen) == N
    small("td3", encoder=tiny()).fit(camera_data(), 5, **QUIET)
    assert sum(frames_seen) == N
    algo.save("m.d3")
    modules = model_file.read("m.d3")["modules"]
    assert [name for name in modules if "embedder" in str([*modules[name]])] == ["vision"]


def test_other_frames_or_weights_get_features_of_their_own(tiny, frames_seen):
    small("bc", encoder=tiny()).fit(data := camera_data(), 1, **QUIET)
    data.episodes[2].observations["camera"][5, 1, 7, 7] += 1
    small("bc", encoder=tiny()).fit(data, 1, **QUIET)
    saved_model()
    small("bc", encoder=tiny()).fit(data, 1, **QUIET)
    assert sum(frames_seen) == 3 * N


def test_interrupted_encoding_goes_on_where_it_was_saved(tiny, frames_seen, monkeypatch):
    monkeypatch.setattr(cache, "_FRAMES_BETWEEN_SAVES", 16)
    whole, again = small("bc", encoder=tiny()), small("bc", encoder=tiny())
    whole.fit(camera_data(), 5, seed=0, **QUIET)
    shutil.rmtree(d3rl.core.files.cache_folder() / "features")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        forward, frames_seen[:] = Backbone.forward, []

        def interrupted(self, x):
            if sum(frames_seen) == 32:
                raise KeyboardInterrupt
            return forward(self, x)

        patch.setattr(Backbone, "forward", interrupted)
        small("bc", encoder=tiny()).fit(camera_data(), 5, **QUIET)
    again.fit(camera_data(), 5, seed=0, **QUIET)
    assert sum(frames_seen) == N
    torch.testing.assert_close(everything(again), everything(whole), atol=0, rtol=0)


@pytest.mark.parametrize("n_frames", [1, 3])
def test_training_from_the_cache_equals_training_from_the_images(tiny, n_frames):
    class FromImages(d3rl.algos.IQL):
        def update(self, batch):
            return super().update(batch)

    cached = small("iql", encoder=tiny(), optim_factory=d3rl.optimizers.SGDFactory())
    plain = FromImages(cached.config, False, False)
    for algo in (plain, cached):
        data = camera_data(with_state=False, transition_picker=FrameStackTransitionPicker(n_frames))
        algo.fit(data, 10, seed=0, **QUIET)
    torch.testing.assert_close(everything(cached), everything(plain), atol=1e-4, rtol=1e-4)


def test_no_scaler_touches_the_images_but_it_scales_the_state(tiny):
    data, found = camera_data(), []
    for scaler in (None, PixelObservationScaler(), StandardObservationScaler()):
        algo = small("bc", encoder=tiny(), observation_scaler=scaler)
        algo.fit(data, 0, seed=0, **QUIET)
        found.append(algo.data_interface.observations(data.episodes[0].observations))
    assert all(torch.equal(x["camera"], found[0]["camera"]) for x in found)
    assert found[0]["camera"].std() == pytest.approx(1, abs=0.4)
    assert found[0]["state"].min() > 20 > found[2]["state"].max()


@pytest.mark.parametrize("frozen", [True, False])
def test_a_policy_learns_where_things_are_and_is_deployed_without_the_source(tiny, frozen):
    algo = small("bc", encoder=tiny(frozen=frozen), learning_rate=0.01)
    algo.fit(camera_data(), 40, seed=0, **QUIET)
    new = camera_data(seed=1).episodes[0]
    x, expected = new.observations, algo.predict(new.observations)
    np.testing.assert_allclose(expected, new.actions, atol=0.2)
    algo.save("m.d3")
    algo.save_model("m.pt")
    shutil.rmtree("tiny")
    loaded = d3rl.load_learnable("m.d3")
    loaded.load_model("m.pt")
    np.testing.assert_array_equal(loaded.predict(x), expected)

    arrays = [np.float32(x["camera"]), np.float32(x["state"])]
    if frozen:
        loaded.save_policy("p.onnx")
        (found,) = onnxruntime.InferenceSession("p.onnx").run(
            None, {"input_0": arrays[0], "input_1": arrays[1]}
        )
    else:
        loaded.save_policy("p.pt2")
        found = torch.export.load("p.pt2").module()(*map(torch.tensor, arrays))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_fine_tuning_follows_the_gradient_of_the_loss_at_its_own_rate(tiny):
    data, algo = (
        camera_data(),
        small("bc", encoder=tiny(frozen=False, learning_rate=1e-3), batch_size=20),
    )
    algo.fit(data, 0, **QUIET)
    vision, batch = algo._vision, algo.sample_batch(data)
    x = algo.data_interface.observations(batch.observations)
    x["camera"] = vision.cameras["0"](vision.backbone(torch.tensor(batch.observations["camera"])))
    loss = (algo.impl.imitator(x).mode - 2 * torch.tensor(batch.actions)).square().mean()
    weights = list(vision.backbone.parameters())
    expected, before = torch.autograd.grad(loss, weights), [w.detach().clone() for w in weights]
    algo.update(batch)
    torch.testing.assert_close([w.grad for w in weights], list(expected), atol=1e-5, rtol=1e-3)
    assert (weights[0] - before[0]).abs().max().item() == pytest.approx(1e-3, rel=0.01)


def test_an_actor_cannot_bend_the_encoder_to_fool_its_critics(tiny):
    gradients = []
    for alpha in (0.1, 100):
        algo = small("td3_plus_bc", encoder=tiny(frozen=False), alpha=alpha)
        algo.fit(camera_data(), 1, seed=0, **QUIET)
        gradients.append([w.grad for w in algo._vision.backbone.parameters()])
    assert gradients[0][0].any()
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_run_is_resumed_exactly_without_the_source(tiny, frozen):
    whole, first, second = (small("iql", encoder=tiny(frozen=frozen)) for _ in range(3))
    whole.fit(camera_data(), 6, 3, seed=0, **QUIET)
    first.fit(camera_data(), 3, 3, seed=0, show_progress=False)
    shutil.rmtree("tiny")
    second.fit(camera_data(), 6, 3, resume=first.log_dir, show_progress=False)
    torch.testing.assert_close(everything(second), everything(whole), atol=0, rtol=0)


_OFTEN = ("cql", "dqn", "flow_bc", "decision_transformer", "hiql")


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        name if name in _OFTEN else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in [*LEARNERS, *GOAL_REACHERS]
        if name not in MODEL_BASED and not name.endswith("fqe")
    ],
)
def test_every_algorithm_can_use_it(tiny, name, frozen):
    has_goals, encoder = name in GOAL_REACHERS, tiny(frozen=frozen)
    data = camera_data(not has_goals and is_discrete(name))
    algo = (goal_helpers.small if has_goals else small)(name, encoder=encoder)
    algo.fit(data, 3, **QUIET)
    x = data.episodes[0].observations
    assert len(greedy_actions(algo, (x, x) if has_goals else x)) == 10
    pairs = zip(
        algo._vision.backbone.parameters(), encoder.load((3, 8, 8)).parameters(), strict=True
    )
    assert all(torch.equal(*pair) for pair in pairs) == frozen


def test_by_itself_the_factory_makes_an_encoder_of_raw_images(tiny):
    encoder = tiny().create_with_action({"a": (3, 9, 9), "depth": (1, 9, 9)}, 2)
    x = {"a": 255 * torch.rand(5, 3, 9, 9), "depth": torch.rand(5, 1, 9, 9)}
    assert encoder(x, torch.zeros(5, 2)).shape == (5, 16)


def test_a_file_cannot_choose_code_to_run(tiny):
    algo = small("bc", encoder=tiny())
    algo.fit(camera_data(), 1, **QUIET)
    state = algo.checkpoint_state()
    state["backbone"]["architecture"] |= {
        "_attn_implementation_internal": "absent/kernel",
        "auto_map": {"AutoModel": "absent/repository--module.Model"},
    }
    model_file.write("m.d3", state)
    config = d3rl.load_learnable("m.d3")._vision.backbone.model.config
    assert "absent" not in str(vars(config))


def test_a_model_whose_file_lacks_weights_is_refused(tiny):
    weights = safetensors.torch.load_file("tiny/model.safetensors")
    del weights["embedder.embedder.convolution.weight"]
    safetensors.torch.save_file(weights, "tiny/model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match="lack some weights, such as embedder"):
        tiny().load((3, 8, 8))


def test_a_stored_model_opens():
    folder = ROOT / "tests" / "files" / "v2"
    x = camera_data().episodes[0].observations
    expected = json.loads((folder / "pretrained_hiql.json").read_text())
    found = d3rl.load_learnable(folder / "pretrained_hiql.d3").predict(
        (x, d3rl.core.trees.apply(np.flipud, x))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_one_command_gives_an_exported_camera_policy(tiny, command, mistake):
    camera_data().dump("data.h5")
    line = "train iql data.h5 --encoder tiny --steps 2 --set batch_size=4 --out run --export"
    assert "End the name in" in mistake(f"{line} policy.txt")
    assert "create the folder absent" in mistake(f"{line} absent/policy.pt2")
    assert not Path("run").exists()
    assert command(f"{line} run/policy.pt2")[0] == 0
    x, model = camera_data().episodes[0].observations, d3rl.load_learnable("run/model.d3")
    found = torch.export.load("run/policy.pt2").module()(
        *(torch.tensor(part).float() for part in x.values())
    )
    np.testing.assert_allclose(found, model.predict(x), atol=1e-5)
    assert model.config.value_encoder_factory == PretrainedEncoderFactory("tiny")


def test_mistakes_are_named_before_any_frame_is_encoded(tiny, frames_seen):
    images, rest = (
        camera_data().episodes[0].observations["camera"],
        (np.ones(10) / 2, np.ones(10), np.ones(10)),
    )
    for seen, message in [
        (images / 255, r"within \[0, 1\]"),
        (images.transpose(0, 2, 3, 1), "look channel-last"),
        (images[:, :1], "needs colour images"),
    ]:
        with pytest.raises(ValueError, match=message):
            small("bc", encoder=tiny()).fit(MDPDataset(seen, *rest), 1, **QUIET)
    config = d3rl.algos.IQLConfig(actor_encoder_factory=tiny(), critic_encoder_factory=tiny(grid=1))
    with pytest.raises(ValueError, match="their factories differ in grid"):
        config.create().fit(camera_data(), 1, **QUIET)
    for cnn in (d3rl.models.CameraEncoderFactory(), d3rl.models.PixelEncoderFactory()):
        with pytest.raises(ValueError, match=f"{type(cnn).__name__} needs pixels"):
            replace(config, critic_encoder_factory=cnn).create().fit(camera_data(), 1, **QUIET)
    Path("tiny", "model.safetensors").unlink()
    with pytest.raises(ValueError, match="Cannot load the vision model tiny"):
        small("bc", encoder=tiny()).fit(camera_data(), 1, **QUIET)
    assert not frames_seen


def test_weights_go_only_to_a_model_that_sees_as_theirs_did(tiny):
    (source := small("bc", encoder=tiny(image_size=32))).fit(data := camera_data(), 2, **QUIET)
    source.save("m.d3")
    (built := small("bc", encoder=tiny())).build_with_dataset(data)
    before, unbuilt = everything(built), small("bc", encoder=tiny(image_size=64))
    for take in (built.load_model, unbuilt.load_model, lambda _: built.copy_policy_from(source)):
        with pytest.raises(ValueError, match=r"trained with \[32, 32\]"):
            take("m.d3")
    torch.testing.assert_close(everything(built), before)


def test_fine_tuning_starts_from_a_frozen_model_and_copying_back_warns(tiny):
    data, (frozen, tuned) = (
        camera_data(),
        (small("td3", encoder=tiny(frozen=f)) for f in (True, False)),
    )
    frozen.fit(data, 2, **QUIET)
    frozen.save("m.d3")
    tuned.load_model("m.d3")
    x = data.episodes[0].observations
    np.testing.assert_array_equal(tuned.predict(x), frozen.predict(x))
    tuned.fit(data, 2, **QUIET)
    with pytest.warns(UserWarning, match="pretrained encoder is replaced"):
        frozen.copy_q_function_from(tuned)


def test_images_within_0_and_1_are_restored_in_predict_and_refused_in_an_update(tiny):
    (algo := small("bc", encoder=tiny())).fit(data := camera_data(with_state=False), 2, **QUIET)
    x, batch = data.episodes[0].observations, algo.sample_batch(data)
    np.testing.assert_array_equal(algo.predict(x / 255), algo.predict(x))
    with pytest.raises(ValueError, match=r"within \[0, 1\]"):
        algo.update(replace(batch, observations=batch.observations / 255))


def test_three_stacked_depth_images_do_not_pass_for_a_colour_one(tiny):
    images = camera_data().episodes[0].observations["camera"]
    rows = {"camera": images, "depth": images[:, :1]}, np.ones(10) / 2, np.ones(10), np.ones(10)
    data = MDPDataset(*rows, transition_picker=FrameStackTransitionPicker(3))
    with pytest.raises(ValueError, match="stacked frames of observations..depth.. would be taken"):
        small("bc", encoder=tiny()).fit(data, 1, **QUIET)
