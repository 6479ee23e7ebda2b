"The learner and its parts: the fast path, metrics, optimizers, callbacks, inference and export."

from .. import fastai_import  # noqa: F401
