"Coverage of prediction intervals across the range of predictions, and positive targets."

import numpy as np
import pandas as pd
import pytest

from tabular_ext.all import fit_tabular
from tabular_ext.auto.calibration import CalibrationRows, fit_interval_scales
from tabular_ext.predictor import Predictor

COVERAGE = 0.8


def draw_lognormal(rng, signal):
    return rng.lognormal(1.2 * signal, 0.7)


def draw_zero_inflated(rng, signal):
    is_positive = rng.random(len(signal)) < 0.6
    return is_positive * rng.gamma(2, np.exp(0.7 * signal))


def draw_heteroscedastic(rng, signal):
    return rng.normal(3 * signal, np.exp(0.6 * signal))


def make_dataframe(draw_target, row_count, seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=['a', 'b', 'c'])
    return df.assign(y=draw_target(rng, (df.a + df.b / 2).to_numpy()))


def fit_ensemble(df, **options):
    return fit_tabular(df, 'y', epochs=6, verbose=False, **options)


def compute_quarter_coverages(predictions, is_covered):
    quarters = np.array_split(np.argsort(np.asarray(predictions)), 4)
    return np.array([np.asarray(is_covered)[row_indices].mean() for row_indices in quarters])


@pytest.mark.parametrize(
    ('draw_target', 'objective'),
    [
        (draw_lognormal, 'rmse'),
        (draw_lognormal, 'mae'),
        (draw_lognormal, 'rmsle'),
        (draw_zero_inflated, 'tweedie'),
        (draw_heteroscedastic, 'rmse'),
    ],
)
def test_coverage_holds_in_each_quarter_of_predictions(draw_target, objective):
    learn = fit_ensemble(make_dataframe(draw_target, 2000, 0), objective=objective, interval=0.8)
    test_df = make_dataframe(draw_target, 6000, 1)
    predictions = learn.predict_df(test_df)
    is_covered = test_df.y.between(predictions.y_low, predictions.y_high)
    assert compute_quarter_coverages(predictions.y, is_covered) == pytest.approx(0.8, abs=0.11)


@pytest.mark.parametrize('interval', [None, 0.8])
def test_positive_target_has_positive_predictions_in_learner_and_onnx(interval, tmp_path):
    learn = fit_ensemble(make_dataframe(draw_lognormal, 600, 0), interval=interval)
    test_df = make_dataframe(draw_lognormal, 2000, 1)
    expected = learn.predict_df(test_df)
    assert (expected > 0).all(axis=None)
    learn.export_onnx(tmp_path / 'model.onnx')
    actual = Predictor(tmp_path / 'model.onnx').predict_df(test_df)
    np.testing.assert_allclose(actual, expected, rtol=1e-2)
    learn.model.output_transform.reset_calibration()
    assert (learn.predict_df(test_df).y < 0).any()


def make_rows(rng, row_count, noise_ratio=0.1, zero_probability=0.0):
    "Make rows whose noise is proportional to the prediction, but whose half-widths are 1."
    predictions = rng.uniform(10, 40, row_count)
    is_zero = rng.random(row_count) < zero_probability
    y = np.where(is_zero, 0, rng.normal(predictions, noise_ratio * predictions))
    ones = np.ones(row_count)
    return CalibrationRows(predictions, np.stack([ones, ones]), y, ones, is_zero, 0 * ones)


def measure_coverages(rows, interval_scales):
    knots, scales = interval_scales
    lower_scales, upper_scales = (np.interp(rows.predictions, knots, side) for side in scales)
    residuals = rows.y - rows.predictions
    is_covered = (-lower_scales <= residuals) & (residuals <= upper_scales)
    return compute_quarter_coverages(rows.predictions, is_covered)


def test_coverage_is_unbiased_with_200_rows():
    rng = np.random.default_rng(0)
    test_rows = make_rows(rng, 8000)
    fits = [fit_interval_scales([make_rows(rng, 200)], COVERAGE) for _ in range(50)]
    coverages = np.mean([measure_coverages(test_rows, scales) for scales in fits], 0)
    assert coverages == pytest.approx(COVERAGE, abs=0.05)


@pytest.mark.parametrize('row_count', [2, 46])
@pytest.mark.parametrize('noise_ratio', [0.03, 0.1, 0.3])
def test_repeated_updates_converge_to_nominal_coverage(row_count, noise_ratio):
    rng = np.random.default_rng(0)
    test_rows = make_rows(rng, 4000, noise_ratio)
    scales = fit_interval_scales([make_rows(rng, 1000)], COVERAGE)
    coverages = []
    for _ in range(400):
        scales = fit_interval_scales([make_rows(rng, row_count, noise_ratio)], COVERAGE, scales)
        coverages.append(measure_coverages(test_rows, scales))
    assert np.mean(coverages[100:], 0) == pytest.approx(COVERAGE, abs=0.05)


@pytest.mark.parametrize('row_count', [2, 46])
def test_updates_with_a_date_narrow_slowly_and_do_not_ratchet(row_count):
    rng = np.random.default_rng(0)
    initial = fit_interval_scales([make_rows(rng, 1000)], COVERAGE)
    quiet_rows = make_rows(rng, 46, noise_ratio=0.05)
    narrowed = fit_interval_scales([quiet_rows], COVERAGE, initial, has_date=True)
    assert 0.9 < (narrowed.scales / initial.scales).mean() < 1

    scales, coverages, test_rows = initial, [], make_rows(rng, 4000)
    for _ in range(300):
        scales = fit_interval_scales([make_rows(rng, row_count)], COVERAGE, scales, has_date=True)
        coverages.append(measure_coverages(test_rows, scales))
    assert COVERAGE < np.mean(coverages[100:]) < 0.94


def test_evaluation_rows_widen_both_sides_and_never_narrow():
    rng = np.random.default_rng(0)
    rows = make_rows(rng, 2000)
    baseline = fit_interval_scales([rows], COVERAGE)
    quiet_rows = make_rows(rng, 500, noise_ratio=0.01)
    quiet_scales = fit_interval_scales([quiet_rows, rows], COVERAGE).scales
    np.testing.assert_array_equal(quiet_scales, baseline.scales)

    shifted_rows = rows._replace(y=rows.y + 10)
    widened = fit_interval_scales([shifted_rows, rows], COVERAGE)
    assert (widened.scales > 2 * baseline.scales).all()
    assert measure_coverages(shifted_rows, widened).mean() == pytest.approx(COVERAGE, abs=0.03)


def test_zeros_stay_covered_when_they_exceed_the_nominal_coverage():
    rng = np.random.default_rng(0)
    rows = make_rows(rng, 2000, zero_probability=0.95)
    rows = rows._replace(member_noise=rng.normal(0, 10, 2000))
    assert measure_coverages(rows, fit_interval_scales([rows], COVERAGE)).min() > 0.9


def test_constant_predictions_get_one_scale():
    rows = make_rows(np.random.default_rng(0), 500)
    rows = rows._replace(predictions=np.zeros(500), y=rows.y - rows.predictions)
    interval_scales = fit_interval_scales([rows], COVERAGE)
    assert np.ptp(interval_scales.scales, axis=1).max() == 0
    assert measure_coverages(rows, interval_scales).mean() == pytest.approx(COVERAGE, abs=0.01)
