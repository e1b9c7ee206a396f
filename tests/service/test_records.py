"""The records of jobs, as a node finds them after a restart or a restore."""

from mpcfed.service import book, desk
from mpcfed.service.overview import read_overview
from tests.service.nodes import command


def test_a_start_reads_only_the_open_and_the_latest_jobs(federation, monkeypatch):
    monkeypatch.setattr(desk, "MOST_RECENT", 1)
    nodes = federation("abc").start("a")
    waiting, old, *later = jobs = [nodes.propose("a", kind="count") for _ in range(4)]
    for job in old, *later:
        command("cancel", nodes["a"], job)
    jobs.append(nodes.propose("a", kind="count"))
    nodes.stop()
    read, parse = [], book._read
    monkeypatch.setattr(book, "_read", lambda *given: read.append(given[1].name) or parse(*given))

    def read_at_start():
        read.clear()
        nodes.start("a").approve(waiting, "a")
        nodes.stop()
        return [job for job in jobs if f"{job}.record.json" in read]

    assert read_at_start() == [waiting, *jobs[-2:]]
    (nodes["a"] / "jobs" / book.CURRENT_FILE).write_text("damaged")
    assert read_at_start() == jobs
    assert read_at_start() == [waiting, *jobs[-2:]]


def test_a_job_that_was_open_in_a_backup_is_over_after_a_restore(federation, tmp_path):
    nodes = federation("abc").start("a")
    waiting, ended = (nodes.propose("a", kind="count") for _ in range(2))
    command("cancel", nodes["a"], ended)
    command("backup", nodes["a"], saved := tmp_path / "a.zip")
    later = nodes.propose("a", kind="count")
    nodes.stop()
    for name in f"{waiting}.record.json", f"{ended}.record.json", book.CURRENT_FILE:
        (nodes["a"] / "jobs" / name).unlink()
    command("restore", saved, nodes["a"])
    assert "restored from a backup" in nodes.record("a", waiting, "failed").remark
    assert nodes.record("a", ended).state == "cancelled"
    nodes.start("a").approve(later, "a")
    assert nodes.until(lambda: list(read_overview(nodes["a"]).jobs) == [later])
