"""Names as drivers, schedulers and people write them."""

import dataclasses
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.facts import facts, readings

import gpufacts
from gpufacts import AmbiguousGpuError, UnknownGpuError, lookup
from gpufacts._catalog.pci import pci_entries
from gpufacts._catalog.products import products
from gpufacts._catalog.tables import data_rows

H100 = "NVIDIA H100 80GB HBM3"
RTX_4090 = "NVIDIA GeForce RTX 4090"


@pytest.mark.parametrize(
    ("text", "product"),
    [
        ("h100 sxm", H100),
        ("H100-SXM", H100),
        ("h100sxm5", H100),
        ("SXM5 H100 80 GB", H100),
        ("HGX H100", H100),
        ("nvidia_h100_80gb_hbm3", H100),
        ("nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3-SHARED", H100),
        ("GPU 3: NVIDIA H100 80GB HBM3 (UUID: GPU-00000000-0000)", H100),
        ("18:00.0 3D controller: NVIDIA Corporation GH100 [H100 SXM5 80GB] (rev a1)", H100),
        ("10de:2330", H100),
        ("0x233010DE", H100),
        ("H100 PCI-E", "NVIDIA H100 PCIe"),
        ("H200-SXM", "NVIDIA H200"),
        ("h200nvl", "NVIDIA H200 NVL"),
        ("V100S", "Tesla V100S-PCIE-32GB"),
        ("Tesla V100S-PCIE-32GB (0)", "Tesla V100S-PCIE-32GB"),
        ("NVIDIA Tesla M60", "Tesla M60"),
        ("nvidia-tesla-t4", "Tesla T4"),
        ("gpu:l40s:4(S:0-1)", "NVIDIA L40S"),
        ("L40", "NVIDIA L40"),
        ("A10", "NVIDIA A10"),
        ("a10g", "NVIDIA A10G"),
        ("B200", "NVIDIA B200"),
        ("GB200", "NVIDIA GB200"),
        ("NVIDIA-GB10", "NVIDIA GB10"),
        ("NVIDIA-A100-SXM4-40GB", "NVIDIA A100-SXM4-40GB"),
        ("4090", RTX_4090),
        ("RTX4090", RTX_4090),
        ("GeForce® RTX™ 4090", RTX_4090),
        ("RTX5090", "NVIDIA GeForce RTX 5090"),
        ("RTX 4050", "NVIDIA GeForce RTX 4050 Laptop GPU"),
        ("RTX 3000 Ada", "NVIDIA RTX 3000 Ada Generation Laptop GPU"),
        ("V100 SXM3 32GB H", "Tesla V100-SXM3-32GB-H"),
        ("nvidia-h100-mega-80gb", H100),
        ("cloud.google.com/gke-accelerator=nvidia-h100-80gb", H100),
        ('"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"', H100),
        ("nvidia-tesla-t4-vws", "Tesla T4"),
        ("nvidia-rtx-pro-6000-vws", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
        ("nvidia.com/GA100_A100_PCIE_40GB", "NVIDIA A100-PCIE-40GB"),
        ("GeForce RTX 3070 Lite Hash Rate", "NVIDIA GeForce RTX 3070"),
        ("H100 SXM5 94GB", "NVIDIA H100 94GB HBM2e"),
        ("NVIDIA-B300-SXM6-PC", "NVIDIA B300 SXM6 PC"),
        ("RTX 4070S", "NVIDIA GeForce RTX 4070 SUPER"),
        ("RTX 4070S Ti", "NVIDIA GeForce RTX 4070 Ti SUPER"),
        ("GTX1660S", "NVIDIA GeForce GTX 1660 SUPER"),
        ("RTXPRO6000WS", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"),
        ("RTX PRO 6000 S", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
        ("rtx_pro_6000_blackwell_max", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"),
        ("DGX H100", H100),
        ("RTX 3070 Max-Q", "NVIDIA GeForce RTX 3070 Laptop GPU"),
        ("RTX 4090M", "NVIDIA GeForce RTX 4090 Laptop GPU"),
        ("B200 192GB", "NVIDIA B200"),
        ("B300 288GB", "NVIDIA B300 SXM6 AC"),
        ("GB200 NVL72", "NVIDIA GB200"),
        ("GH200 Grace Hopper Superchip 144GB", "NVIDIA GH200 144G HBM3e"),
        ("NVIDIA GeForce RTX 4070 Laptop GPU (NVK AD106)", "NVIDIA GeForce RTX 4070 Laptop GPU"),
        ("Microsoft Direct3D12 (NVIDIA GeForce RTX 4090)", RTX_4090),
        ("10de:3041", "NVIDIA VR NVL72"),
        ("10de:31c3", "NVIDIA GB300-252"),
        ("10de:2c09", "NVIDIA GeForce RTX 5070"),
        (b"Tesla T4", "Tesla T4"),
        (4090, RTX_4090),
        ("4090d", "NVIDIA GeForce RTX 4090 D"),
        ("4090 mobile", "NVIDIA GeForce RTX 4090 Laptop GPU"),
        ("rtx4070tisuper", "NVIDIA GeForce RTX 4070 Ti SUPER"),
        ("rtx 6000 ada", "NVIDIA RTX 6000 Ada Generation"),
        ("rtxa6000", "NVIDIA RTX A6000"),
        ("RTX A1000", "NVIDIA RTX A1000"),
        ("3080 12G", "NVIDIA GeForce RTX 3080 12GB"),
        ("GA106M [GeForce RTX 3060 Mobile / Max-Q]", "NVIDIA GeForce RTX 3060 Laptop GPU"),
        # The subsystem ID of this one overrides a device ID that is usually an RTX 3080's.
        ("10de:249c:1d05:1194", "NVIDIA GeForce RTX 3060 Laptop GPU"),
    ],
)
def test_spellings(text, product):
    assert lookup(text).product == product


@pytest.mark.parametrize(
    "text",
    [
        *("", "  ", "NVIDIA", "RTX", "80GB", "Graphics Device", "NVIDIA Graphics Device"),
        *("Radeon RX 7900", "AMD Instinct MI300X", "Intel Arc A770", "A10000", "H1000", "H100X"),
        *(
            "RTX 4090 Ti",
            "RTX 4090 40GB",
            "RTX 5060 16GB",
            "H100 PCIe x16",
            "TITAN RTX 2",
            "NVIDIA ...",
            "RTX 6090",
            "GTX 4090",
            "L40 S2",
            "A100 NVL",
            "H100 Ultra",
        ),
        *("6600", "580", "Arc B580", "M4 Max", "RX 6600", "MI210", "A770", "RTX 4090-8Q"),
        *("RTX 4090 16GB", "NVIDIA Corporation GH100 [H100 NVSwitch]"),
        *("A100 MIG 5g.25gb", "RTX 4090 MIG 1g.6gb", "T4-64Q", "sm_99", "10de:22a3", "H100 " * 200),
    ],
)
def test_a_near_name_is_no_answer(text):
    with pytest.raises(UnknownGpuError):
        lookup(text)


def test_a_miss_suggests():
    with pytest.raises(UnknownGpuError, match="RTX 4090") as miss:
        lookup("RTX 4090 Ti")
    assert RTX_4090 in miss.value.suggestions


def test_a_family_holds_what_its_members_agree_on():
    a100 = lookup("A100")
    assert (a100.sm_count, a100.memory_gib, a100.memory_bandwidth_gbs) == (108, None, None)
    assert a100.peak_tflops("bf16") == pytest.approx(312, abs=0.5)
    assert "differs" in a100.explain("memory_gib").detail
    assert lookup("a100_80gb").memory_gib == lookup("a100-80").memory_gib == 80


@pytest.mark.parametrize("name", ["H100", "NVIDIA H100"])
def test_a_bare_h100_names_its_variants(name):
    with pytest.raises(AmbiguousGpuError, match=r"SXM.*PCIe.*NVL"):
        lookup(name).peak_tflops("bf16")


@pytest.mark.parametrize(
    ("name", "agreed", "differing"),
    [
        ("NVIDIA GB300", {"sm_count": 152}, "memory_bandwidth_gbs"),
        ("10de:2803", {"sm_count": 34}, "memory_gib"),
        ("10de:25a2", {"chip": "GA107"}, "sm_count"),
        ("DGX Station", {}, "compute_capability"),
        ("GTX 1050 Ti", {"sm_count": 6}, "sm_clock_mhz"),
        ("GeForce RTX 2080", {"sm_count": 46, "memory_gib": 8}, "sm_clock_mhz"),
        ("GTX 950", {"compute_capability": (5, 2)}, "sm_count"),
        ("GeForce GT 730", {}, "compute_capability"),
        ("RTX Spark N1X", {"compute_capability": (12, 1)}, "sm_count"),
        ("NVIDIA-H100-80GB", {"memory_gib": 80}, "sm_count"),
        ("H100-NVLINK", {"chip": "GH100"}, "sm_count"),
        ("Ampere", {"generation": "Ampere", "registers_per_sm": 65536}, "max_threads_per_sm"),
    ],
)
def test_a_name_that_unlike_products_share_is_a_family(name, agreed, differing):
    gpu = lookup(name)
    assert {field: getattr(gpu, field) for field in agreed} == agreed
    with pytest.raises(AmbiguousGpuError):
        gpu.require(differing)


def test_a_generation_leaves_out_its_tegra_chips():
    assert [gpu.name for gpu in lookup("pascal").members] == ["sm_60", "sm_61"]
    assert gpufacts.find_gpu("Pascal") == lookup("Pascal")


@pytest.mark.parametrize(
    ("text", "product", "count"),
    [
        ("p5.48xlarge", H100, 8),
        ("ml.g6e.12xlarge", "NVIDIA L40S", 4),
        ("node.kubernetes.io/instance-type=g5.xlarge", "NVIDIA A10G", 1),
        ("a3-highgpu-8g", H100, 8),
        ("a2-ultragpu-2g", "NVIDIA A100-SXM4-80GB", 2),
        ("Standard_ND96isr_H100_v5", H100, 8),
        ("standard_nc40ads_h100_v5", "NVIDIA H100 NVL", 1),
        ("NC48ads A100 v4", "NVIDIA A100 80GB PCIe", 2),
        ("Standard_NV24s_v3", "Tesla M60", 2),
        ('node.kubernetes.io/instance-type: "g6.12xlarge"', "NVIDIA L4", 4),
        ("2x p5.48xlarge", H100, 16),
        ("8x H100", None, 8),
        ("8xH200", "NVIDIA H200", 8),
        ("gpu_8x_h100_sxm5", H100, 8),
        ("H200-SXM-141GBx8", "NVIDIA H200", 8),
        ("RTX 4090 x 2", RTX_4090, 2),
        ("H100:8", None, 8),
        ("gpu:l40s:4(S:0-1)", "NVIDIA L40S", 4),
        ("L4:0.5", "NVIDIA L4", None),
        ("NVIDIA Tegra X2", None, None),
    ],
)
def test_a_name_can_hold_a_count(text, product, count):
    assert (lookup(text).product, lookup(text).gpu_count) == (product, count)


def test_every_instance_type_names_one_product():
    for row in data_rows("cloud.csv"):
        for size in row["sizes"].split("|"):
            gpu = lookup(row["name"].format(size.partition("=")[0]))
            # Oracle does not say whether its P100s and V100s are SXM2 or PCIe.
            assert gpu.product or (row["gpu"] in ("P100 16GB", "V100 16GB") and gpu.sm_count), row


@pytest.mark.parametrize(
    ("shape", "count", "chip", "total_gb"),
    [
        ("BM.GPU.GB300.4", 4, "GB110", 1112),
        ("BM.GPU.B200.8", 8, "GB100", 1440),
        ("BM.GPU.H200.8", 8, "GH100", 1128),
        ("BM.GPU4.8", 8, "GA100", 320),
        ("node.kubernetes.io/instance-type=BM.GPU.A100-v2.8", 8, "GA100", 640),
        ("VM.GPU.A10.2", 2, "GA102", 48),
        ("vm.gpu3.4", 4, "GV100", 64),
    ],
)
def test_oracles_shapes_have_the_memory_that_oracle_lists(shape, count, chip, total_gb):
    gpu = lookup(shape)
    assert (gpu.gpu_count, gpu.chip) == (count, chip)
    assert count * gpu.memory_gib == pytest.approx(total_gb, rel=0.01)


def test_g7_has_half_of_nvidias_sparse_figure():
    assert lookup("g7.2xlarge").peak_tflops("bf16") == pytest.approx(406 / 2, rel=0.002)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("BM.GPU.X900.8", "cloud instance type"),
        ("BM.GPU.MI300X.8", "not an NVIDIA GPU"),
        ("mps", "not a CUDA device"),
        ("xpu:1", "not a CUDA device"),
    ],
)
def test_what_is_no_nvidia_gpu_gets_no_near_names(name, words):
    with pytest.raises(UnknownGpuError, match=words) as caught:
        lookup(name)
    assert not caught.value.suggestions


@pytest.mark.parametrize("model", ["H100", "V100", "H200", "B200"])
def test_a_doubled_last_digit_suggests_the_model_first(model):
    with pytest.raises(UnknownGpuError) as caught:
        lookup(f"{model}0")
    assert model in caught.value.suggestions[0]


def test_the_h100_that_prints_no_more_than_h100():
    assert lookup("10de:2339:10de:17fc").product == "NVIDIA H100 94GB HBM2e"
    gpu = lookup("NVIDIA H100", memory_gib=93.1, sm_count=132)
    assert gpu.product == "NVIDIA H100 94GB HBM2e"
    # Parts of 65247 and 97871 MiB print this name too.
    assert lookup("NVIDIA H100", sm_count=132).product is None
    assert lookup("NVIDIA H100", memory_gib=95.6, sm_count=132).product is None
    with pytest.raises(UnknownGpuError):
        lookup("NVIDIA H100", memory_gib=63.7, sm_count=132)


def test_a_given_sm_count_fills_in_what_the_catalog_lacks():
    assert lookup("sm_86", sm_count=84).cuda_cores == 10752
    assert lookup((8, 0), sm_count=108).peak_tflops("bf16", clock_mhz=1410) == pytest.approx(
        312, abs=0.5
    )


@pytest.mark.parametrize(
    ("name", "sm_count", "memory_gib"),
    [
        ("g6f.large", 58, 3),
        ("g4-standard-24", 94, 48),
        ("Standard_NC36ds_xl_RTXPRO6000BSE_v6", 46, 24),
    ],
)
def test_an_instance_with_part_of_a_gpu_is_a_vgpu(name, sm_count, memory_gib):
    gpu = lookup(name)
    assert (gpu.sm_count, gpu.memory_gib) == (sm_count, memory_gib)
    assert "peak_tflops" in gpu.upper_limits


@pytest.mark.parametrize("name", ["MI300X", "RX 7900 XT", "Gaudi2"])
def test_another_vendors_gpu_is_called_that(name):
    with pytest.raises(UnknownGpuError, match="not an NVIDIA GPU"):
        lookup(name)


def test_a_pci_id_covers_each_product_of_its_chip_that_drivers_name_for_it():
    rare = {product.name for product in products() if product.row["rare"]}
    for entry in pci_entries():
        for name in entry.names:
            with suppress(UnknownGpuError):
                members = lookup(name).members
                by_name = {gpu.product for gpu in members if gpu.chip in (None, entry.chip)} - rare
                by_id = {gpu.product for gpu in lookup(str(entry.id)).members} - rare
                if any(by_name) and any(by_id):
                    assert by_name & by_id, (entry.id, name)


@pytest.mark.parametrize("name", ["m5.large", "p5.96xlarge", "n1-standard-8", "Standard_D4s_v5"])
def test_an_unknown_instance_type_is_called_one(name):
    with pytest.raises(UnknownGpuError, match="instance type"):
        lookup(name)


def test_a_modified_card_keeps_what_memory_does_not_change():
    for gpu in (lookup("RTX 2080 Ti 22GB"), lookup("RTX 2080 Ti", memory_gib=21.7)):
        assert (gpu.sm_count, gpu.memory_gib, gpu.memory_bandwidth_gbs) == (68, 22, None)
        assert gpu.peak_tflops("fp16") == lookup("RTX 2080 Ti").peak_tflops("fp16")


def test_a_name_that_nvidia_smi_cut_short_covers_every_longer_one():
    assert {gpu.sm_count for gpu in lookup("NVIDIA GeForce RTX 4070 ...").members} == {
        36,
        56,
        60,
        66,
    }
    assert lookup("NVIDIA H100 80G...").product == H100
    assert lookup("NVIDIA A100-SXM...", memory_gib=39.5).product == "NVIDIA A100-SXM4-40GB"
    assert lookup("Tesla V100-SXM2...").sm_clock_mhz == 1530


@given(st.sampled_from(facts("driver_names")), st.integers(10, 24))
def test_cutting_a_name_never_gives_another_figure(row, length):
    with suppress(UnknownGpuError):
        whole = lookup(row["name"])
        is_rare = any(product.row["rare"] and product.name == whole.name for product in products())
        if len(row["name"]) > length and not (whole.vgpu_profile or is_rare):
            cut = lookup(row["name"][:length] + "...")
            for field in ("compute_capability", "sm_count", "memory_gib", "memory_bandwidth_gbs"):
                assert getattr(cut, field) in (None, getattr(whole, field)), field


def test_a_slice_can_be_named_by_its_size():
    assert lookup("PRO 6000 MIG 24GB").mig_profile == "1g.24gb"
    assert {gpu.sm_count for gpu in lookup("H100 SXM MIG 20GB").members} == {26, 32}


def test_narrowing():
    assert lookup("NVIDIA GB300", memory_gib=250.7).memory_bandwidth_gbs == 7100
    assert lookup("NVIDIA CMP 40HX", sm_count=34).memory_gib == 8
    assert lookup("GeForce RTX 3080", memory_gib=9987 / 1024).sm_count == 68
    assert lookup("GeForce RTX 3080", sm_count=70).memory_gib == 12
    assert lookup("H100", sm_count=114).product == "NVIDIA H100 PCIe"
    # An SXM module of about this size exists too, so memory alone does not make it an NVL.
    assert lookup("NVIDIA H100", memory_gib=93.1).product is None
    with pytest.raises(UnknownGpuError, match="108 SMs"):
        lookup("A100", sm_count=132)


@pytest.mark.parametrize(("name", "memory_gib"), [("H100", 64), ("A100", 64), ("RTX 3080", 8)])
def test_a_smaller_model_is_not_taken_for_a_larger_one(name, memory_gib):
    with pytest.raises(UnknownGpuError, match=f"has {memory_gib} GiB"):
        lookup(name, memory_gib=memory_gib)


@pytest.mark.parametrize("figure", ["many", [80], float("nan"), -1, 10**400])
def test_narrowing_takes_numbers(figure):
    with pytest.raises(gpufacts.InputError, match="must be a number above 0"):
        lookup("A100", memory_gib=figure)


def test_a_laptop_name_covers_each_generation_of_its_number():
    generations = {gpu.generation for gpu in lookup("RTX 3000").candidates}
    assert generations == {"Turing", "Ada Lovelace", "Blackwell"}


def test_only_a_device_is_credited_to_the_driver():
    gpu = lookup("GRID A100D-1-10C MIG 1g.10gb")
    for field in dataclasses.fields(gpu):
        if getattr(gpu, field.name) and field.name not in ("architecture", "evidence", "notes"):
            assert gpu.explain(field.name).kind != "reported", field.name


def test_any_object_that_prints_as_a_name_finds_it():
    assert gpufacts.find_gpu(lookup("T4").compute_capability).name == "sm_75"
    assert gpufacts.find_gpu(b"T4").product == "Tesla T4"
    with pytest.raises(UnknownGpuError):
        gpufacts.find_gpu(object())


def test_a_name_with_no_row_gets_its_chip():
    fermi = lookup("Quadro 6000")
    assert (fermi.chip, str(fermi.compute_capability), fermi.sm_count) == ("GF100", "2.0", None)
    assert str(lookup("GTX 780M").compute_capability) == "3.0"


@pytest.mark.parametrize(
    ("name", "sm_count", "memory_gib", "bandwidth"),
    [
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16, 10, 419.04),
        ("NVIDIA-H100-80GB-HBM3-MIG-3g.40gb", 60, 40, 1676.16),
        ("NVIDIA B200 MIG 1g.23gb", 18, 23, 917.08),
        ("NVIDIA A100 80GB PCIe MIG 1g.10gb+me", 14, 10, 241.92),
        ("a100_3g.20gb", 42, 20, 777.6),
        ("GRID A100D-1-10C MIG 1g.10gb", 14, 10, 241.92),
        ("NVIDIA H200 MIG 1c.3g.71gb", None, 71, 2407.15),
    ],
)
def test_mig_slices(name, sm_count, memory_gib, bandwidth):
    gpu = lookup(name)
    assert (gpu.sm_count, gpu.memory_gib) == (sm_count, memory_gib)
    assert gpu.memory_bandwidth_gbs == pytest.approx(bandwidth, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "parent", "memory_gib"),
    [
        ("GRID T4-4Q", "Tesla T4", 4),
        ("GRID M60-8Q", "Tesla M60", 8),
        ("NVIDIA A16-2Q", "NVIDIA A16", 2),
        ("NVIDIA H100-80C", "NVIDIA H100 PCIe", 80),
        ("GRID V100DX-32Q", "Tesla V100-SXM2-32GB", 32),
        ("10de:27b8:10de:1733", "NVIDIA L4", 3),
        ("NVIDIA RTX Pro 6000 Blackwell DC-4Q", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 4),
    ],
)
def test_vgpus(name, parent, memory_gib):
    gpu = lookup(name)
    assert (gpu.parent.name, gpu.memory_gib) == (parent, memory_gib)
    assert "time-sliced" in gpu.upper_limits["peak_tflops"]


def test_each_product_is_found_by_its_name_in_any_order_and_case():
    shuffler = random.Random(1)
    for product in products():
        assert lookup(product.name) == lookup(str(product.gpu)) == product.gpu
        words = product.name.swapcase().split()
        shuffler.shuffle(words)
        assert lookup("_".join(words)).product == product.name


def test_names_that_real_devices_printed():
    refused = set()
    for device in readings("device_readings"):
        try:
            gpu = lookup(device["name"])
        except UnknownGpuError:
            refused.add(device["name"].removeprefix("NVIDIA "))
            continue
        assert device.get("compute_capability") in (None, str(gpu.compute_capability))
        if gpu.sm_count and gpu.segment != "embedded":
            assert device.get("sm_count", gpu.sm_count) == gpu.sm_count, device
    assert refused == {"Graphics Device"}


def test_every_name_in_the_drivers_table_agrees_with_its_pci_id():
    for row in facts("driver_names"):
        name, device = row["name"], gpufacts.identify_pci(f"10de:{row['pci_id']}")
        # Cloud-gaming vGPUs of several generations take the name of a GeForce card.
        disguised = device.is_vgpu and name.endswith(("RTX 3060", "RTX 3050", "GTX 1060"))
        if not disguised and not name.endswith(("Graphics Device", "GeForce GPU")):
            assert lookup(name).compute_capability in (device.compute_capability, None), name


@given(st.text(max_size=60) | st.lists(st.sampled_from([*"aAgq1.- :#", "100", "mig"])).map("".join))
def test_any_text_gives_a_gpu_or_our_error(text):
    try:
        assert lookup(text).name
    except UnknownGpuError as error:
        assert str(error)


def test_no_lspci_description_gives_another_chip_or_makes_a_gpu_of_a_bridge():
    for device in pci_entries():
        with suppress(UnknownGpuError):
            gpu = lookup(f"NVIDIA Corporation {device.label} (rev a1)")
            assert device.is_gpu, device
            assert gpu.compute_capability in (device.compute_capability, None), device


def test_a_mismatch_says_in_words_which_figure_is_unknown():
    with pytest.raises(gpufacts.UnknownGpuError, match="has 24 GiB and an unknown SM count"):
        gpufacts.lookup("NVIDIA L2", memory_gib=80)
