import pytest

from sparkseq.training.schedule import SCHEDULES, Schedule


def test_one_cycle_rises_to_the_rate_and_falls_to_nothing():
    rates = [SCHEDULES["one_cycle"](done / 100) for done in range(101)]
    peak = rates.index(max(rates))
    assert (rates[0], rates[peak], rates[-1]) == pytest.approx((0, 1, 0))
    assert (rates[:peak], rates[peak:]) == (sorted(rates[:peak]), sorted(rates[peak:], reverse=True))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("steps", [1, 20])
def test_no_step_has_a_rate_of_zero(name, steps):
    schedule = Schedule(name, peak_lr=0.1, total_steps=steps)
    assert all(0 < schedule.lr(step) <= 0.1 for step in range(steps))
