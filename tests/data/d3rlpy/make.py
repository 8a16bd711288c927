"""Writes made.tar.xz: small d3rlpy models, and what their `predict` gives. Run it in a venv with d3rlpy."""

import functools
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from d3rlpy import algos, models, preprocessing

torch.onnx.export = functools.partial(
    torch.onnx.export, dynamo=False
)  # The exporter that d3rlpy was made for.
generator = np.random.default_rng(0)


def vector(**options):
    return models.VectorEncoderFactory(hidden_units=[6, 4], **options)


def scaled(actions=True):
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler([0.5, -1, 0], [2, 0.5, 0.8])}
    return scalers | ({"action_scaler": preprocessing.MinMaxActionScaler([-2], [1.5])} if actions else {})


def actor(encoder=None):
    return {"actor_encoder_factory": encoder or vector(), "critic_encoder_factory": vector()}


RANGED = preprocessing.MinMaxObservationScaler([-1, -1, -8], [1, 1, 8])
PIXELS = models.PixelEncoderFactory([[2, 3, 2], [3, 2, 1]], 5, use_batch_norm=True, dropout_rate=0.5)
CONFIGS = {
    "dqn": algos.DQNConfig(encoder_factory=vector(), n_critics=2, **scaled(False)),
    "double_dqn": algos.DoubleDQNConfig(
        encoder_factory=vector(activation="tanh"), q_func_factory=models.QRQFunctionFactory(n_quantiles=4)
    ),
    "nfq": algos.NFQConfig(
        encoder_factory=vector(activation="swish"),
        q_func_factory=models.IQNQFunctionFactory(n_greedy_quantiles=5, embed_size=4),
    ),
    "discrete_cql": algos.DiscreteCQLConfig(
        encoder_factory=PIXELS, observation_scaler=preprocessing.PixelObservationScaler()
    ),
    "discrete_bcq": algos.DiscreteBCQConfig(
        encoder_factory=vector(activation="tanh"), action_flexibility=0.6
    ),
    "discrete_bc": algos.DiscreteBCConfig(
        encoder_factory=vector(activation="gelu"), observation_scaler=RANGED
    ),
    "discrete_sac": algos.DiscreteSACConfig(**actor(vector(use_layer_norm=True))),
    "bc": algos.BCConfig(encoder_factory=vector(use_batch_norm=True, dropout_rate=0.3), **scaled()),
    "bc_stochastic": algos.BCConfig(encoder_factory=vector(), policy_type="stochastic"),
    "td3_plus_bc": algos.TD3PlusBCConfig(**actor(vector(exclude_last_activation=True)), **scaled()),
    "ddpg": algos.DDPGConfig(**actor(vector(last_activation="tanh"))),
    "sac": algos.SACConfig(**actor(models.SimBaEncoderFactory(4, 6, 2)), observation_scaler=RANGED),
    "cql": algos.CQLConfig(**actor(), **scaled()),
    "iql": algos.IQLConfig(**actor(), value_encoder_factory=vector(), **scaled()),
    "plas": algos.PLASConfig(**actor(), imitator_encoder_factory=vector(), **scaled()),
    "plas_with_perturbation": algos.PLASWithPerturbationConfig(
        **actor(), imitator_encoder_factory=vector(), action_flexibility=0.3
    ),
    "bcq": algos.BCQConfig(**actor(), imitator_encoder_factory=vector()),
}
EXPORTED = ("dqn", "cql", "bcq")


def drawn(config, seed):
    torch.manual_seed(seed)
    algorithm, is_image = config.create(), config.get_type() == "discrete_cql"
    seen = generator.integers(0, 256, (16, 1, 7, 7)) if is_image else generator.normal(0, 2, (16, 3)).round(2)
    algorithm.create_impl(seen.shape[1:], 3 if algorithm.get_action_type().name == "DISCRETE" else 1)
    for module in algorithm.impl.modules.get_torch_modules().values():
        for key, weights in module.state_dict().items():
            if weights.is_floating_point():
                weights += 0.4 * (torch.rand_like if "_var" in key else torch.randn_like)(weights)
    return algorithm, seen, algorithm.predict(seen.astype(np.uint8 if is_image else np.float32))


def is_telling(made):
    """No action is taken for most of the observations."""
    return np.unique(made[2].round(2), return_counts=True)[1].max() <= 8


with tempfile.TemporaryDirectory() as scratch:
    folder, probes = Path(scratch), {}
    for name, config in CONFIGS.items():
        algorithm, seen, actions = next(filter(is_telling, map(functools.partial(drawn, config), range(999))))
        algorithm.save(str(folder / f"{name}.d3"))
        probes[name] = {"observations": seen.tolist(), "actions": actions.tolist()}
        for suffix in (".pt", ".onnx") if name in EXPORTED else ():
            algorithm.save_policy(str(folder / f"{name}{suffix}"))
    (folder / "probes.json").write_text(json.dumps(probes))
    with tarfile.open(Path(__file__).with_name("made.tar.xz"), "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
