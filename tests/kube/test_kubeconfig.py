"""Reading kubeconfigs and choosing proxies, with no cluster."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kuota.api.errors import InvalidError
from kuota.kube.auth.kubeconfig import load_kubeconfig
from kuota.kube.auth.proxies import proxy_for

QUICK = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
KEYS = st.sampled_from(
    ["name", "cluster", "user", "context", "server", "token", "tokenFile", "exec", "command", "as-groups", "env"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.just("hunter2"),
    lambda inner: st.lists(inner, max_size=1) | st.dictionaries(KEYS, inner, max_size=3),
)


@QUICK
@given(st.dictionaries(st.sampled_from(["clusters", "users", "contexts", "current-context"]), VALUES))
def test_any_file_is_read_or_refused_without_being_quoted(tmp_path, document):
    (tmp_path / "config").write_text(json.dumps(document))
    try:
        load_kubeconfig(str(tmp_path / "config"))
    except InvalidError as error:
        assert "hunter2" not in str(error)


@QUICK
@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.sets(st.sampled_from("ab"))), min_size=1, max_size=4))
def test_the_first_file_to_say_something_wins(tmp_path, monkeypatch, files):
    for number, (current, names) in enumerate(files):
        clusters = [{"name": name, "cluster": {"server": str(number)}} for name in names]
        (tmp_path / str(number)).write_text(json.dumps({"current-context": current, "clusters": clusters}))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / str(number)) for number in range(len(files))))
    merged = load_kubeconfig(None)
    assert merged.current_context == next((current for current, _ in files if current), "")
    for name in set().union(*(names for _, names in files)):
        assert merged.clusters[name].server == str(min(n for n, (_, names) in enumerate(files) if name in names))


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("", ["localhost", "127.0.0.2", "[::1]"], ["a.test"]),
        ("*", ["a.test", "192.0.2.1"], []),
        ("x, A.test", ["a.test", "api.a.test"], ["ba.test"]),
        (".a.test,*.b.test", ["api.a.test", "api.b.test"], ["a.test", "b.test"]),
        ("a.test:6443", ["a.test:6443"], ["a.test"]),
        ("192.0.2.0/25,2001:db8::/64", ["192.0.2.1:6443", "[2001:db8::1]"], ["192.0.2.200", "a.test"]),
        ("2001:db8::1,[2001:db8::2]:443,2.1", ["[2001:db8::1]", "[2001:db8::2]"], ["[2001:db8::2]:1", "192.0.2.1"]),
    ],
)
def test_no_proxy(monkeypatch, exempt, direct, proxied):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", exempt)
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:3128")
    assert [host for host in direct + proxied if proxy_for(f"https://{host}")] == proxied


def test_a_socks_proxy_is_refused_by_name_without_its_password():
    with pytest.raises(InvalidError, match=r"^proxy-url must be an http or https URL; .* SOCKS proxies$"):
        proxy_for("https://a.test", "socks5://me:hunter2@127.0.0.1:1080")
