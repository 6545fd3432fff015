import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.documents import clone, json_patch, merge_patch
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_manifests

keys = st.sampled_from(["a", "b", "x/y", "~1"])
scalars = st.integers(2, 4) | st.sampled_from(["", "text", "1:30", "2027-01-02"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=8)
documents = st.dictionaries(keys, values)


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    return {
        k: merged(target.get(k), patch[k]) if k in patch else target[k]
        for k in {*target, *patch}
        if patch.get(k, 1) is not None
    }


@given(documents, documents)
def test_both_kinds_of_patch_turn_one_document_into_the_other(old, new):
    assert merged(old, merge_patch(old, new)) == new
    patched = clone(old)
    for operation in json_patch(old, new):
        *parents, last = (part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:])
        holder = patched
        for key in parents:
            holder = holder[key]
        if operation["op"] == "remove":
            del holder[last]
        else:
            holder[last] = operation["value"]
    assert patched == new


@given(
    documents,
    st.sampled_from([json.dumps, yaml.safe_dump]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_a_manifest_reads_the_same_however_it_was_saved(document, dump, encoding, windows):
    text = f"# a title\n\n---\n{dump(document)}\n---\n"
    assert read_manifests(text.replace("\n", "\r\n" if windows else "\n").encode(encoding), "f") == [document]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"a: 1\na: 2", "f:2: key 'a' is repeated"),
        (b"a: 1\n\tb: 2", "f:2"),
        (b"a: caf\xe9\n", "f: "),
        (b"- 1", "expected Kubernetes objects"),
        (b"a: " + b"[" * 500 + b"]" * 500, "nested more than"),
        (b"a: &a [*a]", "alias"),
        (b"a0: &a0 [1]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)), "expands"),
        (b"a: !!python/object/apply:os.getcwd []", "constructor"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_refused_with_the_cause(text, problem):
    with pytest.raises(InvalidError, match=problem):
        read_manifests(text, "f")
