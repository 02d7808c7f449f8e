from tests.everyday import *  # noqa: F403
