"Detection of near-duplicate rows and of repeated entities, without training."

import numpy as np
import pandas as pd
import pytest

from tabular_ext.auto.duplicates import find_near_duplicates
from tabular_ext.auto.entities import find_repeated_entity
from tabular_ext.auto.feature_engineering import EnsembleFeaturePlanner
from tabular_ext.data.table import TabularPandas
from tabular_ext.datasets import load_adult


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def encode_table(df, y_names='y', kinds=None):
    table = TabularPandas(df.reset_index(drop=True), y_names=y_names, kinds=kinds, do_setup=False)
    table.setup(None, EnsembleFeaturePlanner(is_very_wide=True))
    return table


def make_noisy_dataframe(rng, row_count=200, column_count=6):
    df = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix('x')
    return df.assign(y=np.where(df.x0 + rng.normal(size=row_count) > 0, 'yes', 'no'))


def make_snapshots(df, count):
    "Repeat `df` with a monthly `load_date`. The index identifies the original row."
    dates = pd.date_range('2020', periods=count, freq='MS')
    return pd.concat(df.assign(load_date=date) for date in dates)


def assert_groups_match_index(groups, df):
    "Assert that 95% of the copies are grouped, and that few original rows are merged."
    original_count = df.index.nunique()
    fragment_count = len(set(zip(df.index, groups.codes)))
    assert fragment_count - original_count <= 0.05 * (len(df) - original_count)
    assert groups.codes.max() + 1 == len(set(groups.codes)) >= 0.9 * original_count


# Near-duplicates


@pytest.mark.parametrize('time_columns', [(), ('load_date',)])
@pytest.mark.parametrize('snapshot_count', [3, 12, 36])
def test_drifting_snapshots_with_changed_labels_are_grouped(rng, snapshot_count, time_columns):
    people = load_adult()[:300].rename(columns={'salary': 'y'})
    df = make_snapshots(people, snapshot_count)
    df['age'] += df.load_date.dt.year.to_numpy() - 2020
    df['balance'] = rng.normal(size=len(df))
    df['y'] = (df.y == '>50K') ^ (rng.random(len(df)) < 0.03)
    groups = find_near_duplicates(encode_table(df), time_columns)
    assert_groups_match_index(groups, df)
    assert (
        {'load_date', 'balance'} <= set(groups.varying_columns) <= {'load_date', 'balance', 'age'}
    )


@pytest.mark.parametrize('column_count', [2, 30, 1200])
def test_copies_with_random_order_number_are_grouped(rng, column_count):
    df = pd.concat([make_noisy_dataframe(rng, 100, column_count)] * 3)
    groups = find_near_duplicates(encode_table(df.assign(order_no=rng.random(len(df)))))
    assert_groups_match_index(groups, df)
    assert groups.varying_columns == ['order_no']


@pytest.mark.parametrize('replacement', [np.nan, 9.0])
def test_copies_that_each_differ_in_another_column_are_grouped(rng, replacement):
    df = pd.concat([make_noisy_dataframe(rng, column_count=10)] * 3)
    is_changed = np.eye(11, dtype=bool)[rng.integers(10, size=len(df))]
    groups = find_near_duplicates(encode_table(df.mask(is_changed, replacement)))
    assert_groups_match_index(groups, df)
    assert groups.varying_columns == []


@pytest.mark.parametrize(('row_count', 'copy_count'), [(1000, 100), (30_000, 3000)])
def test_copies_of_some_rows_are_grouped(rng, row_count, copy_count):
    df = make_noisy_dataframe(rng, row_count)
    df = pd.concat([df, df[:copy_count]]).assign(order_no=rng.random(row_count + copy_count))
    assert_groups_match_index(find_near_duplicates(encode_table(df)), df)


def test_one_copied_target_among_several_suffices(rng):
    df = make_noisy_dataframe(rng)
    df['note'] = [' '.join(rng.choice(list('abcdefghij'), 8)) for _ in df.index]
    df = make_snapshots(df, 3).assign(amount=rng.normal(size=600))
    table = encode_table(df, ['amount', 'y'], {'note': 'text'})
    assert_groups_match_index(find_near_duplicates(table), df)


@pytest.mark.parametrize('column_count', [3, 8, 12, 16])
def test_rows_that_repeat_by_chance_are_not_grouped(rng, column_count):
    df = pd.DataFrame(rng.random((2000, column_count)) < 0.5).add_prefix('x')
    df['y'] = df.to_numpy() @ rng.normal(size=column_count)
    assert find_near_duplicates(encode_table(df)) is None


@pytest.mark.parametrize('target', ['sales', 'is_fraud', 'is_large'])
def test_panel_whose_target_is_not_copied_is_not_grouped(rng, target):
    df = make_snapshots(make_noisy_dataframe(rng, 300), 6).assign(amount=rng.normal(size=1800))
    targets = {
        'sales': df.x0 + 0.1 * df.amount,
        'is_fraud': rng.random(len(df)) < 0.02,
        'is_large': df.amount > 1,
    }
    assert find_near_duplicates(encode_table(df.assign(y=targets[target]))) is None


def test_chain_of_similar_rows_is_not_merged(rng):
    steps = np.eye(10)[rng.integers(10, size=2000)] * rng.normal(size=(2000, 1))
    df = pd.DataFrame(steps.cumsum(0)).add_prefix('x')
    assert find_near_duplicates(encode_table(df.assign(y=df.x0 > df.x0.median()))) is None


@pytest.mark.parametrize('row_count', [2, 3, 10])
def test_tiny_table_has_no_groups_or_entity(rng, row_count):
    table = encode_table(pd.DataFrame(rng.normal(size=(row_count, 2)), columns=['x', 'y']))
    assert find_near_duplicates(table) is None
    assert find_repeated_entity(table, None) is None


# Repeated entities


def make_orders(rng, customer_count=200, order_count=6, attribute_count=0):
    "Make shuffled orders whose `y` has a random effect of the customer, which is the index."
    customers = pd.DataFrame(rng.normal(size=(customer_count, attribute_count))).add_prefix('a')
    customers['y'] = rng.normal(size=customer_count)
    df = pd.concat([customers] * order_count).sample(frac=1, random_state=0)
    x = rng.normal(size=(len(df), 4))
    return df.assign(y=df.y + 0.3 * x[:, 0], x1=x[:, 1], x2=x[:, 2], x3=x[:, 3])


@pytest.mark.parametrize('is_classification', [False, True])
@pytest.mark.parametrize('dtype', [str, int])
def test_customer_identifier_is_found(rng, dtype, is_classification):
    df = make_orders(rng)
    df['customer_id'] = df.index.astype(dtype)
    entity = find_repeated_entity(
        encode_table(df.assign(y=df.y > 0) if is_classification else df), None
    )
    assert entity.columns == ['customer_id']
    np.testing.assert_array_equal(entity.codes, pd.factorize(df.index)[0])


@pytest.mark.parametrize('attribute_count', [0, 2])
def test_ignored_identifier_is_found_only_with_constant_attributes(rng, attribute_count):
    df = make_orders(rng, attribute_count=attribute_count)
    df = df.assign(customer_id=df.index, tags=[['new']] * len(df))
    table = encode_table(df, kinds={'customer_id': 'ignore', 'tags': 'ignore'})
    entity = find_repeated_entity(table, None)
    assert (entity and entity.columns) == (['customer_id'] if attribute_count else None)


def test_entity_without_identifier_is_found_by_its_attributes(rng):
    df = make_orders(rng)
    attributes = {f'a{index}': rng.choice(list('abcde'), 200)[df.index] for index in range(8)}
    assert find_repeated_entity(encode_table(df.assign(**attributes)), None).columns == [
        *attributes
    ]


def test_ordinary_category_is_not_an_entity(rng):
    df = make_orders(rng, 40, 50)
    assert find_repeated_entity(encode_table(df.assign(city=df.index.astype(str))), None) is None


def test_effect_that_attributes_explain_is_not_an_entity(rng):
    df = make_orders(rng, attribute_count=2)
    df = df.assign(customer_id=df.index, y=df.a0 + df.a1.abs() + 0.3 * rng.normal(size=len(df)))
    assert find_repeated_entity(encode_table(df), None) is None


def test_entity_within_one_duplicate_group_is_not_reported(rng):
    df = make_orders(rng)
    table = encode_table(df.assign(customer_id=df.index))
    assert find_repeated_entity(table, pd.factorize(df.index)[0]) is None


def test_entity_with_a_single_time_is_left_to_the_temporal_split(rng):
    df = make_orders(rng, attribute_count=2)
    table = encode_table(df.assign(day=pd.date_range('2024', periods=200)[df.index]))
    assert find_repeated_entity(table, None) is not None
    assert find_repeated_entity(table, None, ['day']) is None
