"fastai's tabular data classes, procs and loaders, implemented on an `Encoding`."

from .. import fastai_import  # noqa: F401
from ..stored import enable_legacy_names

enable_legacy_names(globals())
