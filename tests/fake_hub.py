"""A folder that answers for the hub's client as the model owner/name, and records each download."""

import fnmatch
import io
import json
import shutil
from types import SimpleNamespace

import pytest


class FakeHub:
    def __init__(self, folder, cache):
        self.folder, self.cache, self.fetched, self.revisions = folder, cache, [], []
        self.bytes_peeked = 0
        cache.mkdir(parents=True)

    def list_repo_files(self, *_, **__):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(self.folder)) for path in files)

    def snapshot_download(self, _, revision, allow_patterns, tqdm_class):
        self.revisions.append(revision)
        for name in FakeHub.list_repo_files(self):
            if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                with tqdm_class(total=1, unit="B") as bar:
                    bar.update(1)
                if not (self.cache / name).exists():
                    (self.cache / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(self.folder / name, self.cache / name)
                    self.fetched.append(name)
        return str(self.cache)

    def parse_safetensors_file_metadata(self, _, name, revision):
        data = (self.folder / name).read_bytes()
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        header.pop("__metadata__", None)
        return SimpleNamespace(tensors={key: SimpleNamespace(**x) for key, x in header.items()})

    def hf_hub_url(self, _, name, revision):
        return self.folder / name

    def get_hf_file_metadata(self, url):
        return SimpleNamespace(size=url.stat().st_size)

    def open(self, path, cache_type):
        hub, data = self, (self.folder / path.split("/", 2)[2]).read_bytes()

        class File(io.BytesIO):
            size = len(data)

            def read(self, length):
                hub.bytes_peeked += length
                return super().read(length)

        return File(data)


@pytest.fixture
def fake_hub(monkeypatch, tmp_path_factory):
    client = pytest.importorskip("huggingface_hub")

    def serve(folder):
        hub = FakeHub(folder, tmp_path_factory.mktemp("hub") / "c0ffee")
        for name in (
            *("list_repo_files", "snapshot_download", "parse_safetensors_file_metadata"),
            *("hf_hub_url", "get_hf_file_metadata"),
        ):
            monkeypatch.setattr(client, name, getattr(hub, name))
        monkeypatch.setattr(client, "HfFileSystem", lambda: hub)
        return hub

    return serve
