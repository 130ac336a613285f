"""The fleet's page in a real Chromium."""

import pytest
from support.browser import PHONE, in_view, scrolls_sideways
from support.fleets import figures, varied, write_nodes, write_snapshot
from support.standin_machines import H100, SOUND_H100

from gpufacts import fleet
from gpufacts._health.fleet.views.page import fleet_page


@pytest.mark.parametrize("watts", [(400, 700), (700, 400)])
def test_the_lower_of_two_power_limits_is_marked(opened, tmp_path, watts):
    for name, limit in zip("ab", watts, strict=True):
        write_snapshot(tmp_path / "in", name, [varied(EnforcedPowerLimit=limit * 1000)])
    page = opened(fleet_page(fleet(tmp_path / "in")))
    assert page.locator(".settings .bad").all_inner_texts() == ["400 W"]


@pytest.fixture
def cluster(tmp_path):
    folder = tmp_path / "in"
    write_nodes(folder, 30, [H100], measured=[figures()])
    write_snapshot(folder, "slow", [H100], measured=[figures(dram=900)])
    # NVML's bit 0x80 is the power brake.
    write_snapshot(folder, "unwell", [varied(SOUND_H100, CurrentClocksEventReasons=0x88)])
    return fleet_page(fleet(folder))


def test_a_fault_comes_first_and_a_phone_shows_it_at_once(opened, cluster):
    page = opened(cluster, PHONE, color_scheme="dark")
    fault = page.locator("#findings tbody tr").first
    assert "unwell" in fault.inner_text() and "brake" in fault.locator(".bad").inner_text()
    assert in_view(fault) and not scrolls_sideways(page)
    assert page.locator("figure:visible b").all_inner_texts() == ["dram_read"]


def test_the_filter_takes_several_words_in_any_order(opened, cluster):
    page = opened(cluster)
    page.get_by_label("Filter machines").fill("OUT h100 stands")
    assert page.locator("#machines tbody tr:visible td:first-child").all_inner_texts() == ["slow"]


def test_the_filter_finds_only_what_a_row_shows_and_status_sorts_by_gravity(opened, cluster):
    page = opened(cluster)
    order = ["fault", "stands out", "nothing found"]
    for expected in (order, order[::-1]):
        page.locator("#machines th", has_text="Status").click()
        shown = page.locator("#machines tbody td:nth-child(2)").all_inner_texts()
        assert list(dict.fromkeys(shown)) == expected
    for hidden in ("replays", "pcie", ".json"):
        page.get_by_label("Filter machines").fill(hidden)
        assert page.locator("#machines tbody tr:visible").count() == 0
