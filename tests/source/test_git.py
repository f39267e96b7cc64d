"""Refs, remotes and the cache."""

import shutil
import socket

import pytest

from reconciler.manifest.build import Builder, Settings
from reconciler.model.errors import Unreachable, UserError
from reconciler.source import open_source
from tests.support.repo import Repo, server, write


@pytest.fixture
def source(tmp_path):
    def opened(location, ref=None, path=".", timeout=60):
        return open_source(str(location), ref=ref, path=path, state_dir=tmp_path / "state", git_timeout=timeout)

    return opened


@pytest.fixture(params=["local", "bare", "url"])
def published(request, repo, tmp_path):
    """Where the repository, as it is when this is called, can be read."""

    def location():
        if request.param == "local":
            return repo.path
        if not (bare := tmp_path / "bare.git").exists():
            repo.git("clone", "--quiet", "--mirror", ".", bare)
        repo.git("push", "--quiet", "--mirror", bare)
        return bare if request.param == "bare" else bare.as_uri()

    return location


def test_every_kind_of_ref(repo, source, published):
    first = repo.commit({"mcp/s.yaml": server()})
    repo.git("tag", "--annotate", "--message", "One", "v1")
    repo.git("branch", "release/1")
    tip = repo.commit()
    refs = {"HEAD": tip, "main": tip, **dict.fromkeys(["v1", "release/1", "refs/tags/v1", first, first[:10]], first)}
    location = published()
    for ref, commit in refs.items():
        tree = source(location, ref, "mcp/").read()
        assert (ref, tree.commit, tree.listing.manifests) == (ref, commit, ["s.yaml"])


def test_a_force_push_is_followed_and_an_idle_read_gives_the_same_tree(repo, source, published):
    first = repo.commit()
    second = repo.commit({"s.yaml": server()})
    opened = source(published(), "main")
    tree = opened.read()
    assert (tree.commit, opened.read() is tree) == (second, True)
    assert [each.commit for each in opened.earlier()] == [first]
    repo.git("reset", "--quiet", "--hard", first)
    published()
    assert opened.read().commit == first


def test_a_missing_or_ambiguous_ref_is_not_guessed(repo, source, published):
    repo.commit()
    repo.git("branch", "both")
    repo.git("tag", "both")
    with pytest.raises(Unreachable, match="correct --ref"):
        source(published(), "nope").read()
    with pytest.raises(Unreachable, match="refs/heads/both"):
        source(published(), "both").read()


def test_a_remote_s_default_branch_is_the_default(repo, source):
    repo.commit()
    repo.git("switch", "--quiet", "--create", "trunk")
    assert repo.commit() == source(repo.path.as_uri()).read().commit


def test_the_user_s_repository_is_never_written_to(repo, source):
    def state():
        return {path: path.stat().st_mtime_ns for path in repo.path.rglob("*")}

    repo.commit({"s.yaml": server()})
    write(repo.path, {"s.yaml": "uncommitted: ["})
    before = state()
    for opened in (source(repo.path, "HEAD"), source(repo.path.as_uri())):
        assert Builder(Settings()).build(opened.read()).snapshot
    assert state() == before


def test_a_deleted_cache_is_fetched_again(repo, source, tmp_path):
    repo.commit()
    opened = source(repo.path.as_uri())
    opened.read()
    shutil.rmtree(tmp_path / "state")
    assert repo.commit({"s.yaml": server()}) == opened.read().commit


def test_a_fetch_that_was_killed_does_not_block_the_next(repo, source, tmp_path):
    repo.commit()
    source(repo.path.as_uri()).read()
    (cache,) = (head.parent for head in tmp_path.glob("state/git/*/HEAD"))
    write(cache, {"shallow.lock": "", "refs/reconciler/tip.lock": ""})
    assert repo.commit() == source(repo.path.as_uri()).read().commit


def test_sha256_repositories(tmp_path, source):
    repo = Repo(tmp_path / "new", "--object-format=sha256")
    commit = repo.commit({"s.yaml": server()})
    for opened in (source(repo.path, "HEAD"), source(repo.path.as_uri())):
        assert Builder(Settings()).build(opened.read()).snapshot.revision == commit


def test_a_silent_remote_meets_its_deadline(source):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unreachable, match="--git-timeout"):
        source(f"http://127.0.0.1:{silent.getsockname()[1]}/r.git", timeout=0.3).read()


def test_a_token_in_the_url_is_not_shown(source, backend):
    backend.routes["/r.git/info/refs"] = lambda _: (500, b"")
    opened = source(backend.url.replace("//", "//user:hunter2@") + "/r.git")
    with pytest.raises(Unreachable, match="500") as caught:
        opened.read()
    assert "hunter2" not in f"{caught.value} {opened.name}"


@pytest.mark.parametrize(
    ("location", "options", "says"),
    [
        ("no/such/folder", {}, "neither a folder nor a git URL"),
        ("ext::true", {}, "neither"),
        ("git://127.0.0.1/r.git", {}, "neither"),
        ("-oOption=x:y", {}, "neither"),
        (__file__, {}, "is a file"),
        (None, {"ref": "--all"}, "not a branch"),
        (None, {"ref": "HEAD"}, "in a git repository"),
        (None, {"path": "a/../.."}, "leaves the source"),
        (None, {"path": "nope"}, "no such folder"),
    ],
)
def test_a_source_that_cannot_be_is_refused_at_once(tmp_path, source, location, options, says):
    with pytest.raises(UserError, match=says):
        source(location or tmp_path, **options)
