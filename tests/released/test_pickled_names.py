"""The names that pickles written by the first release may hold.

If one of these fails after a move or a rename, add a line to rleval/policies/old_names.py.
"""

import io
import pickle

import pytest

from rleval.policies.old_names import Unpickler

# By module: what the release's own models are made of, and what the user's code in a pickle may refer to.
PICKLED = {
    "rleval.categorical": "Columns NamedActions NamedBox",
    "rleval.policies.distributions": "Categorical Certain Gaussian Likelihood Mixture Uniform",
    "rleval.policies.exported": "ExportedModel Slot _Unbatched",
    "rleval.policies.naming": "_Translated",
    "rleval.policies.networks": "Network RecurrentNetwork",
    "rleval.policies.normalization": "Scale Statistics",
    "rleval.policies.onnx_graph": "OnnxGraph",
    "rleval.policies.perceptron": "Perceptron _Linear _relu",
    "rleval.policies.policy": "Policy",
    "rleval.policies.q_network": "QNetwork",
    "rleval.policies.rllib_connectors": "_Flatten",
    "rleval.policies.rllib_layers": "Lstm _ChannelsLast",
    "rleval.policies.rllib_model": "LstmModule Module Normal QValues",
    "rleval.policies.sb3": "_Sb3Model _no_optimizer",
    "rleval.policies.sb3_models": "LstmModel MaskedModel TorchModel",
    "rleval.policies.sb3_plain": "PlainModel Unscaled _FixedSpread _LearntSpread",
    "rleval.policies.torch_program": "_program",
    "rleval.spaces": "features",
    "rleval.trees": "apply",
}
# Where the release defined what it exported. A pickle names that module, and not `rleval`.
EXPORTED = {
    "rleval.config.dataset": "DatasetConfig StorageConfig",
    "rleval.config.env": "EnvConfig EnvOverrides",
    "rleval.config.execution": "ExecutionConfig",
    "rleval.config.gate": "GateConfig GuardConfig ScheduleConfig",
    "rleval.config.loading": "load_config",
    "rleval.config.metrics": "MetricConfig",
    "rleval.config.ope": "OpeConfig",
    "rleval.config.pipeline": "Config",
    "rleval.config.playing": "CollectConfig EvaluateConfig Evaluation",
    "rleval.config.policy": "PolicyConfig PolicySelection",
    "rleval.config.training": "OfflineDqnConfig TrainConfig",
    "rleval.datasets.dataset": "Dataset",
    "rleval.datasets.episode": "Episode",
    "rleval.datasets.reading": "read_dataset",
    "rleval.errors": "ConfigError InputError RlevalError RlevalWarning",
    "rleval.evaluation": "EvaluationContext collect evaluate",
    "rleval.exporting": "export_minari",
    "rleval.metrics.result": "EvaluationResult measure",
    "rleval.ope.estimation": "estimate",
    "rleval.policies.loading": "load_policy",
    "rleval.policies.policy": "Policy",
    "rleval.rollout.recording": "RunningEpisode",
    "rleval.training.context": "TrainingContext",
    "rleval.verdict.comparison": "Verdict compare",
}


def stored(module, name):
    return f"c{module}\n{name}\n".encode()


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module, names in [*PICKLED.items(), *EXPORTED.items()] for name in names.split()],
)
def test_finds_each_name_that_a_stored_policy_may_hold(module, name):
    assert callable(Unpickler(io.BytesIO(stored(module, name) + pickle.STOP)).load())


@pytest.mark.parametrize("module", ["categorical", "devices", "notices", "spaces", "trees"])
def test_finds_each_module_of_helpers(module):
    content = stored("cloudpickle.cloudpickle", "subimport") + f"(Vrleval.{module}\ntR.".encode()
    assert Unpickler(io.BytesIO(content)).load().__name__.endswith(module)


def test_finds_a_module_that_the_users_code_imported():
    content = stored("cloudpickle.cloudpickle", "subimport") + b"(Vrleval.trees\ntR."
    assert Unpickler(io.BytesIO(content)).load().count({"a": [1, 2, 3]}) == 3
