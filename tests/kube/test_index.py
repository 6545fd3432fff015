"""An index always equals a scan of the objects."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kuota.api.meta import Metadata, Object
from kuota.kube.index import Index

CHANGES = st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.text("xyz", max_size=3)))


@settings(derandomize=True, deadline=None)
@given(CHANGES)
def test_an_index_equals_a_scan(changes):
    index, objects = Index(lambda obj: obj.metadata.labels["keys"]), {}
    for name, keys in changes:
        old, new = objects.pop(name, None), None
        if keys is not None:
            new = objects[name] = Object(Metadata(name, labels={"keys": keys}))
        index.update(old, new)
        for key in "xyz":
            expected = [obj for _, obj in sorted(objects.items()) if key in obj.metadata.labels["keys"]]
            assert sorted(index.get(key), key=lambda obj: obj.metadata.name) == expected
            assert (index.count(key), key in set(index.keys())) == (len(expected), bool(expected))
