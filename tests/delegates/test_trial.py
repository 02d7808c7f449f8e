from contextlib import closing

from delegates.trial import Trial
from harness.host.database import Database


def start_hub(home, version):
    """Returns what the last hub left in the database."""
    trial = Trial(home)
    trial.prepare()
    with closing(Database(home / "pa.db")) as db:
        found = db.get("version")
        db.set("version", version)
    trial.keep()
    return found


def test_the_database_comes_back_once_even_if_no_hub_did_in_time(tmp_path):
    start_hub(tmp_path, "old")
    runner = Trial(tmp_path)
    runner.begin(tmp_path / "run")
    assert start_hub(tmp_path, "new") == "old"
    runner.reject()
    assert start_hub(tmp_path, "new, restarted by its supervisor") == "old"
    runner.end()
    assert start_hub(tmp_path, "old, and at work") == "old"
    assert start_hub(tmp_path, "") == "old, and at work"
    assert not list(tmp_path.glob("trial.*"))
