"Model inspection: permutation importance, partial dependence, Shapley values and embeddings."

from .. import fastai_import  # noqa: F401
from ..stored import enable_legacy_names

enable_legacy_names(globals())
