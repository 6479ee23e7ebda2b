"The `fit_tabular` pipeline: cross-validation, ensemble selection, calibration and distillation."

from .. import fastai_import  # noqa: F401
from ..stored import enable_legacy_names

enable_legacy_names(globals())
