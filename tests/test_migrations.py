"""Migrated objects have exactly the attributes of their class.

A missed migration is otherwise silent: the old attribute is ignored, and a class-level default
takes the place of the new one.
"""

import ast
import dataclasses
import inspect
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import joblib
import pytest
import torch
from fastai.learner import Learner

from tabular_ext import stored
from tabular_ext.migrations.pickles import (
    STATE_VERSION,
    StateMigration,
    VersionedState,
    get_migration,
)

STORED = Path(__file__).with_name('stored')
PICKLE_PATHS = sorted([*STORED.glob('*.pkl'), *STORED.glob('*.joblib')])

# Attributes that other code sets on the object, and that its class therefore does not declare
EXTERNAL_ATTRIBUTES = {
    'Adam': ['frozen_idx'],
    'ProcPipeline': ['categorify', 'categorize', 'fill_missing', 'normalize', 'regression_setup'],
    'Recorder': ['hps'],
    'TabularEnsemble': ['encoding'],
    'TabularLearner': ['pct_train', 'train_iter', 'row_weights', 'scores'],  # 0.1.0 set `scores`.
    'TabularModel': ['encoding'],
    'TabularPandas': ['c', 'categorize', 'classes', 'means', 'na_dict', 'stds', 'vocab'],
    'TensorLoader': ['offs'],
    '_TabularEstimator': ['feature_names_in_', 'n_features_in_'],
}


def is_package_class(cls):
    return cls.__module__.startswith('tabular_ext.')


@cache
def parse_class(cls):
    return ast.parse(inspect.getsource(cls)).body[0]


def find_assigned_attributes(statements):
    "Return each `name` for which one of `statements` assigns `self.name`."
    return {
        node.attr
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, 'id', None) == 'self'
    }


@cache
def get_declared_attributes(cls):
    "Return every attribute name that `cls` or one of its base classes may set."
    names = set(dir(cls))
    for base in cls.__mro__:
        names |= set(EXTERNAL_ATTRIBUTES.get(base.__name__, ()))
        if is_package_class(base):
            names |= set(inspect.get_annotations(base))
            names |= find_assigned_attributes(parse_class(base).body)
        elif base.__module__ != 'builtins':  # fastai sets attributes by name, with `store_attr`.
            names |= set(re.findall(r'\w+', inspect.getsource(base)))
    return names


@cache
def get_required_attributes(cls):
    "Return the dataclass fields, and the attributes that `__init__` sets unconditionally."
    names = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    for base in filter(is_package_class, cls.__mro__):
        for method in parse_class(base).body:
            if getattr(method, 'name', None) == '__init__':
                assignments = [s for s in method.body if isinstance(s, ast.Assign | ast.AnnAssign)]
                names |= find_assigned_attributes(assignments)
    properties = {name for name in names if isinstance(getattr(cls, name, None), property)}
    return names - properties - set(cls.transient_attributes)


def get_instance_attributes(item):
    names = set(vars(item))
    if isinstance(item, torch.nn.Module):
        names |= {*item._modules, *item._parameters, *item._buffers}
    return names


def find_attribute_errors(item):
    cls = type(item)
    names = get_instance_attributes(item)
    callback_names = (
        {callback.name for callback in item.cbs} if isinstance(item, Learner) else set()
    )
    unknown = names - get_declared_attributes(cls) - callback_names
    missing = get_required_attributes(cls) - names
    return {f'{cls.__name__} has unknown {name}' for name in unknown} | {
        f'{cls.__name__} lacks {name}' for name in missing
    }


def load_migrated_objects(path, monkeypatch):
    "Load the pickle at `path`, and return every object that was migrated."
    objects = []
    apply_migration = StateMigration.apply

    def apply_and_record(migration, item):
        apply_migration(migration, item)
        objects.append(item)

    monkeypatch.setattr(StateMigration, 'apply', apply_and_record)
    if path.suffix == '.joblib':
        joblib.load(path)
    elif path.read_bytes().startswith(b'PK'):
        torch.load(path, weights_only=False)
    else:
        pickle.loads(path.read_bytes())
    return objects


@pytest.mark.recent_libraries
@pytest.mark.parametrize('path', PICKLE_PATHS, ids=lambda path: path.name)
def test_migrated_objects_have_no_unknown_or_missing_attribute(path, monkeypatch):
    objects = load_migrated_objects(path, monkeypatch)
    assert objects
    errors = set().union(*map(find_attribute_errors, objects))
    assert not errors, sorted(errors)


@pytest.mark.recent_libraries
def test_omitted_migration_is_detected(monkeypatch):
    monkeypatch.delitem(get_migration(1).renamed, 'ParsedColumn')
    objects = load_migrated_objects(STORED / 'learner_0.2.0.pkl', monkeypatch)
    errors = set().union(*map(find_attribute_errors, objects))
    assert {'NumericColumn has unknown gaps', 'NumericColumn lacks na_values'} <= errors


def get_stable_classes():
    return [item for item in map(stored.find, stored.IMPORT_PATHS) if isinstance(item, type)]


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', ['scorers_0.2.0', 'first_positive_state2'])
def test_omitted_default_is_detected_for_each_earlier_version(name, monkeypatch):
    monkeypatch.delitem(get_migration(2).defaults, 'EvaluationResult')
    objects = load_migrated_objects(STORED / f'{name}.pkl', monkeypatch)
    errors = set().union(*map(find_attribute_errors, objects))
    assert 'EvaluationResult lacks standard_errors' in errors


def test_migration_tables_name_existing_classes():
    import tabular_ext.estimators  # noqa: F401

    get_stable_classes()  # Imports their modules.
    classes = [VersionedState]
    for cls in classes:
        classes += cls.__subclasses__()
    class_names = {cls.__name__ for cls in classes}
    for source_version in range(1, STATE_VERSION):
        for table in vars(get_migration(source_version)).values():
            assert set(table) <= class_names


def test_classes_that_set_attributes_are_versioned():
    unversioned = [cls for cls in get_stable_classes() if not issubclass(cls, VersionedState)]
    stateful = [cls for cls in unversioned if find_assigned_attributes(parse_class(cls).body)]
    assert {cls.__name__ for cls in stateful} == {'LegacyColumn'}


@pytest.mark.parametrize('name', ['predictor', 'report', 'input_error'])
def test_serving_objects_migrate_without_torch(name):
    path = STORED / f'{name}_0.2.0.pkl'
    script = (
        f'import pickle, sys; pickle.load(open({str(path)!r}, "rb")); print("torch" in sys.modules)'
    )
    assert subprocess.check_output([sys.executable, '-c', script], text=True).strip() == 'False'
