"""Measure how much of a teacher's lead `fit_tabular(teacher=...)` keeps, on one thread.

    python benchmarks/teacher.py DATA_DIRECTORY

Writes `teacher.csv`, for each dataset of `suite.py` with at least 5,000 training rows, of which
`fit_tabular` gets 1,500. Instead of a pretrained model, the teacher is a frozen LightGBM model that
was trained on up to 30,000 other rows. On `wine_quality`, two teachers that are fitted only on the
1,500 rows are also measured: extra trees, and a constant.
"""

import time

import torch
from common import make_parser, read_manifest, write_results
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from suite import (
    compute_error,
    fit_ensemble,
    load_split,
    predict_with_estimator,
    predict_with_extension,
)

MIN_ROW_COUNT = 5000
STUDENT_ROW_COUNT = 1500
MAX_TEACHER_ROW_COUNT = 30_000
MAX_TEST_ROW_COUNT = 10_000


def build_teachers(entry, other_x, other_y):
    "Return the teachers of a dataset by name. Only the frozen one has seen the other rows."
    model_class = LGBMRegressor if entry['task'] == 'regression' else LGBMClassifier
    model = model_class(n_estimators=200, learning_rate=0.07, n_jobs=1, verbose=-1)
    teachers = {'frozen LightGBM': FrozenEstimator(model.fit(other_x, other_y))}
    if entry['name'] == 'wine_quality':
        encoder = make_column_transformer(
            (OneHotEncoder(), make_column_selector(dtype_include='category')),
            remainder='passthrough',
        )
        teachers['extra trees'] = make_pipeline(encoder, ExtraTreesRegressor(random_state=0))
        teachers['constant'] = DummyRegressor()
    return teachers


def measure_dataset(data_directory, entry):
    "Yield one record for each teacher."
    x, y, x_test, y_test = load_split(data_directory, entry, use_all_rows=True)
    if len(x) < MIN_ROW_COUNT:
        return
    dtypes = dict.fromkeys(entry['cat_cols'], 'category')
    x, x_test = x.astype(dtypes), x_test[:MAX_TEST_ROW_COUNT].astype(dtypes)
    x, x_test = x.add_prefix('x_'), x_test.add_prefix('x_')  # `diamonds` has a feature named `y`.
    y_test = y_test[:MAX_TEST_ROW_COUNT]
    other_rows = slice(STUDENT_ROW_COUNT, STUDENT_ROW_COUNT + MAX_TEACHER_ROW_COUNT)
    teachers = build_teachers(entry, x[other_rows], y[other_rows])
    x, y = x[:STUDENT_ROW_COUNT], y[:STUDENT_ROW_COUNT]
    is_regression = entry['task'] == 'regression'

    def measure_fit(teacher):
        start_time = time.process_time()
        learn = fit_ensemble(x, y, is_regression, teacher=teacher)
        duration = time.process_time() - start_time
        predictions = predict_with_extension(learn, x_test, is_regression)
        return compute_error(entry['task'], y_test, predictions), duration

    default_error, default_duration = measure_fit(None)
    for name, teacher in teachers.items():
        student_error, student_duration = measure_fit(teacher)
        predictions = predict_with_estimator(teacher.fit(x, y), x_test, is_regression)
        teacher_error = compute_error(entry['task'], y_test, predictions)
        lead = default_error - teacher_error
        kept_percent = round(100 * (default_error - student_error) / lead) if lead > 0 else None
        yield {
            'dataset': entry['name'],
            'teacher': name,
            'default_error': default_error,
            'student_error': student_error,
            'teacher_error': teacher_error,
            'kept_percent': kept_percent,
            'time_ratio': round(student_duration / default_duration, 1),
        }


def main():
    args = make_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    entries = read_manifest(args.data_directory).values()
    records = [
        record for entry in entries for record in measure_dataset(args.data_directory, entry)
    ]
    write_results(records, args.output_directory, 'teacher', significant_digits=4)


if __name__ == '__main__':
    main()
