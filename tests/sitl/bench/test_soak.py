from sitl.bench.soak import judge


def test_a_cache_that_fills_is_flat_but_a_leak_or_a_death_is_not():
    def flat(megabytes=lambda at: 90, descriptors=lambda at: 20, pid=lambda at: 7):
        return judge([(megabytes(at), descriptors(at), pid(at)) for at in range(90)])["flat"]

    assert flat(megabytes=lambda at: 90 + min(at, 25) + 30 * (at == 88))
    assert not flat(megabytes=lambda at: 90 + at / 30)
    assert not flat(descriptors=lambda at: 20 + at // 6)
    assert not flat(pid=lambda at: 7 + (at > 50))
