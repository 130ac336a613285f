"""Saved nvidia-smi output. Texts written out here are made up, in nvidia-smi's forms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpufacts
from gpufacts._machine.snapshot.write import machine_json

# Name, capability, memory in MiB, power limit and PCI ID; the capability is NVIDIA's published one.
REAL = {
    "a100-sxm4-v12.xml": ("NVIDIA A100-SXM4-80GB", "8.0", 81920, 500, "10de:20b2"),
    "b200.xml": ("NVIDIA B200", "10.0", 183359, 1000, "10de:2901"),
    "gtx-1070-ti.xml": ("GeForce GTX 1070 Ti", "6.1", 4096, None, None),
    "gtx-1660-ti.xml": ("Graphics Device", "7.5", 5912, 130, "10de:2184"),
    "h100-nvl.xml": ("NVIDIA H100 NVL", "9.0", 95830, 400, "10de:2321"),
    "l4-3q-vgpu.xml": ("NVIDIA L4-3Q", "8.9", 3072, None, "10de:27b8"),
    "rtx-3060-v12.xml": ("NVIDIA GeForce RTX 3060", "8.6", 12288, 170, "10de:2487"),
    "rtx-3090-v12.xml": ("NVIDIA GeForce RTX 3090", "8.6", 24576, 200, None),
    "rtx-4000-sff-ada-v13.xml": (
        "NVIDIA RTX 4000 SFF Ada Generation",
        "8.9",
        20475,
        70,
        "10de:27b0",
    ),
    "tesla-k80.xml": ("Tesla K80", "3.7", 11441, 149, "10de:102d"),
    "h200-mig-q.txt": ("NVIDIA H200", "9.0", 143771, 700, "10de:2335"),
    "rtx-2080-super-windows-q.txt": (
        "NVIDIA GeForce RTX 2080 SUPER",
        "7.5",
        8192,
        250,
        "10de:1e81",
    ),
    "rtx-2080-super-windows.csv": ("NVIDIA GeForce RTX 2080 SUPER", "7.5", 8192, 250, "10de:1e81"),
    "h100-mig.csv": ("NVIDIA H100 80GB HBM3", "9.0", 81559, 700, "10de:2330"),
    "l40s.csv": ("NVIDIA L40S", "8.9", 46068, 350, "10de:26b9"),
}
HEADER = "index, name, memory.total [MiB], power.limit [W], compute_cap"
CSV = f"{HEADER}\n0, NVIDIA L4, 23034 MiB, 72.50 W, 8.9\n1, Tesla T4, 15360 MiB, [N/A], 7.5\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def from_text(text, encoding="utf-8"):
        path = tmp_path_factory.getbasetemp() / "saved.txt"
        path.write_bytes(text.encode(encoding))
        return gpufacts.load_machine(path)

    return from_text


@pytest.fixture(scope="module")
def recorded(recordings):
    return {
        kind: (recordings / f"h100/nvidia-smi.{kind}").read_text() for kind in ("xml", "txt", "csv")
    }


@pytest.mark.parametrize("file", REAL)
def test_real_output(third_party, file):
    machine = gpufacts.load_machine(third_party(f"nvidia-smi/{file}"))
    gpu = machine.gpus[0]
    assert (machine.hostname, machine.problems, gpu.index) == (None, (), None)
    assert REAL[file] == (
        gpu.name,
        str(gpu.compute_capability),
        gpu.memory_bytes / 2**20,
        gpu.attributes.get("power_limit_w"),
        gpu.pci_id,
    )


def test_slices_are_named_from_their_sizes(third_party):
    parent, *slices = gpufacts.load_machine(third_party("nvidia-smi/h200-mig-q.txt")).gpus
    assert [(gpu.mig_profile, gpu.sm_count) for gpu in slices] == [
        ("1c.3g.71gb", 16),
        ("2c.3g.71gb", 32),
        ("2g.35gb", 32),
        ("1g.18gb", 16),
        ("1g.18gb", 16),
    ]
    assert all(gpu.parent == parent for gpu in slices)
    assert slices[2].memory_bandwidth_gbs == pytest.approx(parent.memory_bandwidth_gbs / 4)
    a100 = gpufacts.load_machine(third_party("nvidia-smi/a100-sxm4-v12.xml"))
    assert [gpu.mig_profile for gpu in a100.gpus] == [None, *["1g.20gb"] * 4]


def test_a_slice_of_an_unlisted_gpu_gets_no_guessed_figures(third_party, load):
    text = (third_party("nvidia-smi/h200-mig-q.txt")).read_text()
    part = load(text.replace("H200", "Z900").replace("0x2335", "0x7FF0")).gpus[3]
    assert (part.mig_profile, part.sm_count, part.memory_bandwidth_gbs) == ("?g.35gb", 32, None)


def test_a_geforces_highest_clock_is_not_its_boost_clock(third_party):
    (gpu,) = gpufacts.load_machine(third_party("nvidia-smi/rtx-3090-v12.xml")).gpus
    assert (gpu.attributes["max_sm_clock_mhz"], gpu.sm_clock_mhz) == (2100, 1695)


@pytest.mark.parametrize("kind", ["xml", "txt", "csv"])
def test_each_form_agrees_with_what_the_same_h100_said_live(recordings, recorded, load, kind):
    (live,) = gpufacts.load_machine(recordings / "h100/snapshot.json").gpus
    for text, encoding in [
        (recorded[kind], "utf-8"),
        (f"$ nvidia-smi\n{recorded[kind]}".replace("\n", "\r\n"), "utf-16"),
        (recorded[kind] * 3, "utf-8-sig"),
    ]:
        (gpu,) = load(text, encoding).gpus
        assert len(gpu.attributes) >= 16
        assert gpu.attributes.items() <= live.attributes.items()
        assert (gpu.uuid, gpu.pci_address, gpu.product) == (
            live.uuid,
            live.pci_address,
            live.product,
        )
        assert gpu.peak_tflops("bf16") == live.peak_tflops("bf16")


@pytest.mark.parametrize("kind", ["xml", "txt", "csv"])
@given(share=st.floats(0, 0.93))
def test_torn_output_is_refused(recorded, load, kind, share):
    with pytest.raises(gpufacts.InputError, match="nvidia-smi -q -x"):
        load(recorded[kind][: int(len(recorded[kind]) * share)])


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(" MiB,", ",").replace(" W,", ","),
        CSV.replace(", ", ";").replace("72.50", "72,50").replace("8.9", "8,9"),
        CSV.replace(", ", "\t").replace("23034", "23,034"),
        CSV.replace(HEADER, f"Our GPUs\n\n{HEADER.upper()}") + ",,,,\n\n",
        CSV.replace("NVIDIA L4", '"NVIDIA L4"').replace("\n", ",\n"),
        f"$ nvidia-smi --query-gpu=index,name,memory.total --format=csv\n{CSV}",
        f"```\n{CSV}```\n",
        CSV.replace(", ", " | ").replace("\n0", "\n---|---|---|---|---\n0"),
    ],
    ids=["nounits", "semicolons", "tabs", "title", "quotes", "prompt", "fence", "markdown"],
)
def test_csv_as_people_save_it(load, text):
    clean = load(CSV)
    assert [(g.memory_bytes >> 20, g.attributes.get("power_limit_w")) for g in clean.gpus] == [
        (23034, 72.5),
        (15360, None),
    ]
    assert machine_json(load(text)) == machine_json(clean)


def test_with_no_header_only_what_is_self_evident_is_read(load):
    assert [gpu.name for gpu in load("NVIDIA L4\nNVIDIA L4\n").gpus] == ["NVIDIA L4"] * 2
    machine = load("Tesla T4, 00000000:3B:00.0, 535.54.03, 3 MiB\n")
    (gpu,) = machine.gpus
    assert (gpu.pci_address, gpu.memory_bytes) == ("0000:3b:00.0", None)
    assert machine.driver_version == "535.54.03"
    assert "noheader" in machine.problems[0].message


def test_gpus_that_share_a_zeroed_uuid_stay_apart(load):
    row = "NVIDIA L4, GPU-00000000-0000-0000-0000-000000000000\n"
    assert len(load(f"name, uuid\n{row}{row}").gpus) == 2


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch\n", "version_mismatch"),
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
            "no_driver",
        ),
        ("Failed to initialize NVML: Insufficient Permissions\n", "no_permission"),
        ("Failed to initialize NVML: Unknown Error\n", "nvml_error"),
        ("No devices were found\n", "no_gpu"),
        ("bash: nvidia-smi: command not found\n", "no_nvml"),
    ],
)
def test_a_complaint_in_place_of_a_listing_is_a_problem(load, text, kind):
    machine = load(text)
    assert (machine.gpus, [problem.kind for problem in machine.problems]) == ((), [kind])


def test_a_lost_gpu_among_good_rows(load):
    lost = "Unable to determine the device handle for GPU2: 0000:3B:00.0: Unknown Error\n"
    machine = load(lost + CSV)
    assert [gpu.name for gpu in machine.gpus[:2]] == ["NVIDIA L4", "Tesla T4"]
    assert [problem.message for problem in machine.problems] == [
        "GPU 2 of nvidia-smi, at 0000:3b:00.0, is lost: NVML error 999 (unknown)."
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "| NVIDIA-SMI 535.54.03   Driver Version: 535.54.03 |\n",
            "broken line in nvidia-smi's table",
        ),
        ("index, memory.total [MiB]\n0, 23034 MiB\n", "no name or PCI device ID"),
        ("name, memory.total\nNVIDIA L4, 23 parsecs\n", "not a valid memory.total"),
        ('<!DOCTYPE x [<!ENTITY a "b">]><nvidia_smi_log>&a;</nvidia_smi_log>', "damaged XML"),
        ("name, uuid\n" + "NVIDIA L4,\n" * 200_001, "limit"),
        ("name," * 20_000, "not a snapshot, a kernel log"),
    ],
    ids=["summary", "nameless", "unit", "entity", "long", "wide"],
)
def test_what_cannot_be_read_says_why(load, text, words):
    with pytest.raises(gpufacts.InputError, match=words):
        load(text)


def test_headings_retyped_as_words(load):
    machine = load("Name,Driver Version,Memory Total [MiB]\nNVIDIA L4,580.65.06,23034\n")
    assert (machine.driver_version, machine.gpus[0].memory_bytes) == ("580.65.06", 23034 * 2**20)


def test_the_time_of_the_last_sample(load):
    row = "2026/07/{} 09:00:26.123, Tesla T4, GPU-00000001-0000-4000-8000-000000000000\n".format
    text = f"timestamp, name, uuid\n{row(13)}{row(14)}"
    assert load(text).observed_at == "2026-07-14T09:00:26"


def test_a_table_of_other_named_things_is_no_machine(load):
    with pytest.raises(gpufacts.InputError, match="not a snapshot, a kernel log"):
        load("name,flops,bytes,seconds\nattention,1e9,1e6,0.001\n")


@pytest.mark.parametrize("prefix", ["> ", "node1: ", "2026-01-01T10:00:{:02}.5Z "])
def test_a_prefix_on_each_line_of_a_log_is_dropped(recorded, load, prefix):
    lines = recorded["txt"].splitlines(keepends=True)
    text = "".join(prefix.format(number % 60) + line for number, line in enumerate(lines))
    assert machine_json(load(text)) == machine_json(load(recorded["txt"]))
