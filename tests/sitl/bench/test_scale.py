from sitl.bench import scale


def test_the_warm_up_is_not_charged_to_the_measured_seconds():
    brief, long = (
        scale.run({"drones": 3, "flight": "pad", "seconds": 3, "warmup": s, **scale.TRAFFIC}) for s in (4, 16)
    )
    assert 0.5 < long["control_Bps"] / brief["control_Bps"] < 1.5
    assert long["routes_pct"] == 100 and long["cpu_pct"] > 0
