import pytest

from offnominal.agents.catalogue.aliases import FaultTypeAliases


def test_unmerged_type_is_its_own_public_id():
    aliases = FaultTypeAliases()
    assert aliases.get_public_id("a") == "a"
    assert aliases.get_internal_ids("a") == {"a"}


def test_merges_are_transitive():
    aliases = FaultTypeAliases()
    aliases.merge_types("a", "b")
    aliases.merge_types("b", "c")
    assert aliases.get_public_id("a") == "c"
    assert aliases.get_internal_ids("c") == {"a", "b", "c"}
    assert aliases.get_internal_ids("b") == set()


def test_reverse_merge_creates_no_cycle():
    aliases = FaultTypeAliases()
    aliases.merge_types("a", "b")
    aliases.merge_types("b", "a")
    assert aliases.merged_into == {"a": "b"}


@pytest.mark.parametrize(
    ("names", "expected"), [({"a": "Erosion"}, "Erosion"), ({"a": "Erosion", "b": "Fouling"}, "Fouling")]
)
def test_merge_target_takes_the_name_unless_it_has_one(names, expected):
    aliases = FaultTypeAliases(names)
    aliases.merge_types("a", "b")
    assert aliases.names == {"b": expected}


def test_cluster_merge_copies_the_name_so_that_a_split_restores_it():
    aliases = FaultTypeAliases({"absorbed": "Erosion"})
    aliases.transfer_aliases("absorbed", "surviving")
    assert aliases == FaultTypeAliases({"absorbed": "Erosion", "surviving": "Erosion"})


def test_cluster_merge_preserves_an_operator_merge():
    aliases = FaultTypeAliases()
    aliases.merge_types("absorbed", "target")
    aliases.transfer_aliases("absorbed", "surviving")
    assert aliases.get_public_id("surviving") == "target"
