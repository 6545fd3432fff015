"""How the sandbox's nodes are laid out."""

from collections import Counter

from kuota.sandbox.racks import BLOCK, RACK, node_labels


def test_racks_hold_four_nodes_of_one_type_and_blocks_four_racks():
    racks = Counter((labels[BLOCK], labels[RACK], labels["node-type"]) for labels in node_labels(19).values())
    assert list(racks.items()) == [
        (("b1", "r1", "on-demand"), 4),
        (("b1", "r2", "on-demand"), 4),
        (("b1", "r3", "on-demand"), 2),
        (("b1", "r4", "spot"), 4),
        (("b2", "r5", "spot"), 4),
        (("b2", "r6", "spot"), 1),
    ]
