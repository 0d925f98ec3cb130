"""Azure Blob Storage, in the Azurite that .ci/azurite starts."""

import os

import pytest

import ferry


def test_blocks_go_to_a_blob_and_back(agent, azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
    with ferry.AzureContainer("scratch", concurrency=2) as container:
        name = f"{os.getpid()}/a b?"
        with pytest.raises(ferry.NotFoundError, match="no such blob"):
            agent.open_object(container, name)
        agent.copy(agent.open_object(container, name, size=4).all(), agent.register(b"aabbcc").blocks(2).pick([2, 0]))
        found, back = agent.open_object(container, name), bytearray(4)
        agent.copy(agent.register(back).all(), found.all())
        assert back == b"ccaa"
    with pytest.raises(ferry.ClosedError):
        agent.copy(agent.alloc(4).all(), found.all())


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("part_size is 1", {"part_size": 1}),
        ("the CA bundle", {"ca_bundle": "/absent"}),
        ("not base64", {"connection_string": "AccountName=a;AccountKey=hush!;BlobEndpoint=http://127.0.0.1:1"}),
    ],
)
def test_bad_settings_are_refused_without_their_secrets(cause, options):
    with pytest.raises(ferry.Error, match=cause) as caught:
        ferry.AzureContainer("box", **({"account_url": "http://127.0.0.1:1/?sig=hush"} | options))
    assert "hush" not in str(caught.value)
