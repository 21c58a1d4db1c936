from offnominal.agents.column_names import match_names


def test_name_matches_in_any_case_and_spacing():
    assert match_names(["fuel flow"], [" Fuel  FLOW"]) == {"fuel flow": " Fuel  FLOW"}


def test_name_with_two_spellings_is_ambiguous():
    assert match_names(["egt"], ["EGT", "Egt"]) == {}


def test_field_of_one_column_is_not_read_for_another():
    assert match_names(["T", "t"], ["t"]) == {"t": "t"}


def test_name_matches_in_any_unicode_form():
    assert match_names(["Süd °C"], ["Su\u0308d \u2103"]) == {"Süd °C": "Su\u0308d \u2103"}
