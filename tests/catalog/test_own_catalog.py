import json

import pytest

OWN = """
[[gpu]]
name = "NVIDIA X900"
compute_capability = "9.0"
sm_count = 100
sm_clock_mhz = 2000
memory_clock_mhz = 2000
memory_bus_bits = 4096
pci_ids = ["10de:7fff"]
rates = "full"

[[gpu]]
name = "rtx 4090"
sm_clock_mhz = 2700
"""


@pytest.fixture
def info(cli_process, tmp_path):
    def run(text, *args, encoding="utf-8"):
        (tmp_path / "own.toml").write_text(text, encoding=encoding)
        return cli_process("info", *args, env={"GPUFACTS_CATALOG": str(tmp_path / "own.toml")})

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_adds_and_corrects(info, encoding):
    result = info(OWN, "x900", "10de:7fff", "4090", "--json", "--explain", encoding=encoding)
    added, by_id, corrected = json.loads(result.stdout)["gpus"]
    assert added["peak_tflops"]["bf16"] == pytest.approx(100 * 4096 * 2e-3)
    assert (added["memory_bandwidth_gbs"], by_id["name"]) == (2048, "NVIDIA X900")
    assert corrected["peak_tflops"]["bf16"] == pytest.approx(128 * 512 * 2.7e-3)
    assert "own.toml" in corrected["evidence"]["sm_clock_mhz"]["detail"]
    assert "own.toml" not in corrected["evidence"]["sm_count"]["detail"]


def test_a_new_product_gets_no_rate_that_its_architecture_leaves_open(info):
    result = info(OWN.replace('rates = "full"', ""), "x900", "--json")
    peaks = json.loads(result.stdout)["gpus"][0]["peak_tflops"]
    assert (peaks["fp32"], peaks["fp64"], peaks["bf16"]) == (51.2, None, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[gpu]\n", "line 1"),
        ('name = "x"', "[[gpu]]"),
        ("[[gpu]]\nsm_count = 3", "needs a name"),
        ('[[gpu]]\nname = "x"\nsms = 3', "'sms' is not a valid key"),
        ('[[gpu]]\nname = "x"\nsm_clock_mhz = 1.98', "from 10 to 10000"),
        ('[[gpu]]\nname = "RTX 4900"\nsm_clock_mhz = 2700', "no product is called 'RTX 4900'"),
        pytest.param(".".join("a" * 20_000) + " = 1", "30 '.' characters", id="dotted"),
        pytest.param('[[gpu]]\nname = "T4"\n' * 1001, "1,000 GPUs", id="many"),
        ('[[gpu]]\nname = "x"\npci_ids = [0x2330]', "10de:2330"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(info, text, cause):
    result = info(text, "T4")
    assert result.returncode == 2
    assert cause in " ".join(result.stderr.split()) and "own.toml" in result.stderr


def test_tensor_peaks_follow_a_lower_clock(info):
    result = info('[[gpu]]\nname = "H100"\nsm_clock_mhz = 1500', "H100 SXM", "--json")
    peaks = json.loads(result.stdout)["gpus"][0]["peak_tflops"]
    assert peaks["bf16"] == pytest.approx(132 * 4096 * 1.5e-3)


def test_two_corrections_of_one_product_are_both_credited(info):
    result = info(f'{OWN}\n[[gpu]]\nname = "4090"\npower_w = 600', "4090", "--json", "--explain")
    evidence = json.loads(result.stdout)["gpus"][0]["evidence"]
    assert all("own.toml" in evidence[field]["detail"] for field in ("sm_clock_mhz", "power_w"))
