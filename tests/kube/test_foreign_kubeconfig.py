import json

import pytest

from kuota.api.errors import InvalidError
from kuota.kube.foreign_kubeconfig import InsecureKubeconfigError, foreign_credentials


def kubeconfig(cluster=None, user=None):
    return json.dumps(
        {
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1/", **(cluster or {})}}],
            "users": [{"name": "u", "user": {"token": "hunter2", **(user or {})}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        }
    ).encode()


def test_an_inline_token_is_fine():
    credentials = foreign_credentials(kubeconfig({"insecure-skip-tls-verify": False}))
    assert (credentials.server, credentials.authorization, credentials.tls.check_hostname) == (
        "https://127.0.0.1:1",
        "Bearer hunter2",
        True,
    )


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        *(
            ({}, {key: "x"})
            for key in ("exec", "auth-provider", "tokenFile", "client-key", "client-certificate", "password")
        ),
        ({"server": "http://127.0.0.1:1"}, {}),
        ({"server": "https://me:hunter2@127.0.0.1:1"}, {}),
        ({"insecure-skip-tls-verify": True}, {}),
        ({"certificate-authority": "ca.crt"}, {}),
    ],
)
def test_what_runs_reads_files_or_skips_tls_is_refused(cluster, user):
    with pytest.raises(InsecureKubeconfigError) as refusal:
        foreign_credentials(kubeconfig(cluster, user))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "data",
    [b"", b"token: hunter2: [", b"clusters: hunter2", kubeconfig({"certificate-authority-data": "aHVudGVyMg=="})],
)
def test_a_broken_one_is_not_quoted(data):
    with pytest.raises(
        InvalidError, match=r"^it is not a kubeconfig with a context, a cluster, a user and valid certificates$"
    ):
        foreign_credentials(data)


def test_the_worker_is_not_guessed_among_several_contexts():
    document = json.loads(kubeconfig())
    document["contexts"].append(document["contexts"][0] | {"name": "other"})
    with pytest.raises(InvalidError, match="several contexts, and no current-context"):
        foreign_credentials(json.dumps(document).encode())


def test_a_worker_is_reached_through_the_environments_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "near.test")
    proxies = [foreign_credentials(kubeconfig({"server": f"https://{h}.test"})).proxy for h in ("far", "near")]
    assert proxies == ["http://127.0.0.1:3128", None]
