import asyncio
import json
import os
import sqlite3
import threading
import tomllib
import zipfile
from contextlib import closing

import pytest

from harness.host import backups, upkeep
from harness.host.database import Damaged, Database, Newer
from harness.host.errors import Problem
from harness.host.home import HomeTaken, hold
from harness.host.runtime import Runtime
from tests.support import eventually

STEPS = ["CREATE TABLE notes (text)"]
CONFIG = """\
# Mine.
[model]
name = "x" # why
api_key = "SECRET-1"
# api_key = "SECRET-2"
proxy = "me:SECRET-3@proxy.example:8080"
[coding]
env = ["KEY=SECRET-4"]
[mcp.one]
headers = { Authorization = "SECRET-5" }
url = "https://mcp.example/?key=SECRET-6"
args = ["--api-key", "SECRET-7"]
"""


@pytest.fixture
def db(tmp_path):
    (home := tmp_path / "旧 home").mkdir()
    with closing(Database(home / "pa.db")) as database:
        database.migrate("notes", STEPS)
        database.run("INSERT INTO notes VALUES ('课表')")
        yield database


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new").mkdir()
    return tmp_path / "new" / "pa.db"


def put(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, encoding="utf-8")


def contents(home):
    files = (path for path in home.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(home).as_posix(): path.read_bytes() for path in files}


def try_out(home):
    with closing(Database(home / "pa.db")) as database:
        database.migrate("notes", STEPS)


def notes(path):
    with closing(sqlite3.connect(path)) as connection:
        return [text for (text,) in connection.execute("SELECT text FROM notes")]


def spoil(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 4096)


def test_what_matters_comes_back_and_no_secret_goes_along(db, new, tmp_path):
    home = db.path.parent
    kept = ["workspace/课 表.md", "projects/a/run", "skills/s/SKILL.md", "persona.md"]
    secret = [".env", ".env.old", "vault.json", "browser/profile/Cookies", "bridge.pem"]
    put(home, dict.fromkeys(kept, "kept") | dict.fromkeys(secret, "SECRET"))
    put(home, dict.fromkeys(["worktrees/a", "jobs/a", "sandbox/a", "logs/a", "trial.json"], ""))
    put(home, {"config.toml": f"{CONFIG}[projects.a]\npath = '{home}/projects/a'\n"})
    (home / "projects/a/run").chmod(0o755)
    (home / "workspace/empty").mkdir()
    (home / "workspace/file").symlink_to(home / ".env")
    (home / "workspace/folder").symlink_to(home / "browser")
    os.mkfifo(home / "workspace/pipe")
    os.utime(home / "persona.md", (0, 0))

    written = backups.write(db.path, tmp_path / "b.zip")
    assert backups.restore(new, written.path, try_out) is None

    found = contents(new.parent)
    assert set(found) == {*kept, "config.toml", "pa.db"}
    assert not any(b"SECRET" in data for data in found.values())
    assert len(written.skipped) == 3 and {"model.api_key", ".env"} < set(written.withheld)
    assert notes(new) == ["课表"] and (new.parent / "workspace/empty").is_dir()
    assert os.access(new.parent / "projects/a/run", os.X_OK)
    config = found["config.toml"].decode()
    assert "# Mine." in config and "# why" in config
    assert tomllib.loads(config)["projects"]["a"]["path"] == str(new.parent / "projects/a")
    assert written.path.stat().st_mode & 0o077 == 0


def test_secrets_go_along_on_request(db, new, tmp_path):
    secret = {".env": "a", "vault.json": "b", "browser/profile/Cookies": "c", "config.toml": CONFIG}
    put(db.path.parent, secret)
    backups.restore(new, backups.write(db.path, tmp_path / "b.zip", secrets=True).path, try_out)
    assert {name: (new.parent / name).read_text() for name in secret} == secret


def test_a_restore_sets_the_old_aside_and_keeps_the_keys_and_what_the_backup_lacks(db):
    home = db.path.parent
    put(home, {"config.toml": CONFIG, ".env": "key", "workspace/a": "a", "persona.md": "old"})
    backups.rotate(db.path, "daily")
    db.run("INSERT INTO notes VALUES ('later')")
    db.close()
    put(home, {"persona.md": "new"})
    aside = backups.restore(db.path, backups.newest(home), try_out)
    assert notes(db.path) == ["课表"] and notes(aside / "pa.db") == ["课表", "later"]
    assert [(place / "persona.md").read_text() for place in (home, aside)] == ["old", "new"]
    assert tomllib.loads((home / "config.toml").read_text()) == tomllib.loads(CONFIG)
    assert (home / ".env").exists() and (home / "workspace/a").exists()


def test_a_backup_taken_amid_writes_is_of_one_moment(db, new, tmp_path):
    db.run("CREATE TABLE twins (text)")
    worker = threading.Thread(target=backups.write, args=(db.path, tmp_path / "b.zip"))
    for count in range(100_000):
        with db.transaction():
            db.run("INSERT INTO notes VALUES (?)", "x" * 2000)
            db.run("INSERT INTO twins VALUES ('')")
        if count == 1000:
            worker.start()
        if count > 1000 and not worker.is_alive():
            break
    backups.restore(new, tmp_path / "b.zip", try_out)
    with closing(Database(new)) as restored:
        assert restored.value("SELECT count(*) FROM twins") == len(notes(new)) - 1 > 1000


def test_a_newer_cut_or_foreign_backup_changes_nothing(db, new, tmp_path):
    good = backups.write(db.path, tmp_path / "good.zip").path
    (cut := tmp_path / "cut.zip").write_bytes(good.read_bytes()[:-50])
    db.migrate("notes", [*STEPS, "CREATE TABLE more (x)"])
    newer = backups.write(db.path, tmp_path / "newer.zip").path
    put(new.parent, {"pa.db": "mine", "persona.md": "mine"})
    before = contents(new.parent)
    with pytest.raises(Newer, match=r"newer\.zip was written by a newer"):
        backups.restore(new, newer, try_out)
    with pytest.raises(Problem, match="not a whole backup of pa"):
        backups.restore(new, cut, try_out)
    with pytest.raises(Problem, match="not a whole backup of qqbot"):
        backups.restore(new.with_name("qqbot.db"), good, try_out)
    with hold(new.parent), pytest.raises(HomeTaken):
        backups.restore(new, good, try_out)
    assert contents(new.parent) == before


def test_a_backup_overwrites_nothing_and_does_not_lie_where_the_model_reads(db):
    with pytest.raises(Problem, match="exists"):
        backups.write(db.path, db.path)
    with pytest.raises(Problem, match="backed up"):
        backups.write(db.path, db.path.parent / "workspace/b.zip", secrets=True)


def test_an_existing_database_is_backed_up_once_before_it_migrates(db, new):
    assert not (db.path.parent / "backups").exists()
    db.close()
    with closing(Database(db.path)) as later:
        later.migrate("notes", [*STEPS, "DELETE FROM notes"])
        later.migrate("other", ["CREATE TABLE other (x)"])
    (backup,) = (db.path.parent / "backups").iterdir()
    backups.restore(new, backup, try_out)
    assert notes(new) == ["课表"]


def test_rotation_drops_the_oldest_of_its_kind_and_none_for_a_damaged_database(db):
    folder = db.path.parent / "backups"
    for day in range(9):
        put(folder, {f"daily-{day}.zip": "", "pa-mine.zip": "", ".daily-killed/draft": ""})
        os.utime(folder / f"daily-{day}.zip", (day, day))
    backups.rotate(db.path, "daily")
    left = {path.name for path in folder.iterdir()}
    assert len(left) == 8 and {"pa-mine.zip", "daily-3.zip"} < left and "daily-2.zip" not in left
    db.close()
    spoil(db.path, db.path.stat().st_size - 4096)
    with pytest.raises(Damaged, match="pa restore"):
        backups.rotate(db.path, "migration")
    assert {path.name for path in folder.iterdir()} == left


def test_a_damaged_database_is_set_aside_and_no_empty_one_takes_its_place(db):
    backups.rotate(db.path, "daily")
    db.close()
    spoil(db.path, 0)
    damaged = db.path.read_bytes()
    for _ in range(2):
        with pytest.raises(Damaged, match=r"set aside.*pa restore"):
            Database(db.path)
    aside = backups.restore(db.path, backups.newest(db.path.parent), try_out)
    assert notes(db.path) == ["课表"]
    assert next(aside.glob("*/pa.db")).read_bytes() == damaged


async def test_the_daily_backup_is_made_once_and_a_failure_is_told_once(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "PAUSE", 0.01)
    put(tmp_path, {"backups": "a file in the folder's place", "workspace/large": ""})
    runtime, told = Runtime(tmp_path, "pa", {}), []
    upkeep.back_up_daily(runtime, told.append)
    runtime.start()
    await eventually(lambda: told)
    await asyncio.sleep(0.1)
    (tmp_path / "backups").unlink()
    made = await eventually(lambda: runtime.health.parts["backup"].worked)
    await asyncio.sleep(0.1)
    await runtime.close()
    assert len(told) == 1 and runtime.health.parts["backup"].worked == made
    with zipfile.ZipFile(backups.newest(tmp_path)) as archive:
        assert archive.namelist() == ["backup.json", "pa.db"]
        assert not json.loads(archive.read("backup.json"))["secrets"]
