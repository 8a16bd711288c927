"""The keys with a leading underscore that rleval.rollout reads from Gymnasium's vector envs."""

from functools import partial

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Scripted


def test_an_underscore_key_says_which_sub_envs_have_an_entry():
    makers = [partial(Scripted, [1]), partial(Scripted, [1, 1], [{"action_mask": np.ones(2)}] * 2)]
    env = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
    env.reset(seed=0)
    info = env.step([0, 0])[4]
    assert {key: value.tolist() for key, value in info.items() if key.startswith("_")} == {
        "_final_obs": [True, False],
        "_final_info": [True, False],
        "_action_mask": [False, True],
    }
