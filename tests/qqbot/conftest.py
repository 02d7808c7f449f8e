from tests.qq import *  # noqa: F403
