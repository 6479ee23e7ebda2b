"All of `fastai.tabular.all`, with our versions in place of the names that we improve."

from . import fastai_import

# isort: split
from fastai.tabular.all import *

from .auto.fit import fit_tabular
from .data.dateparts import add_datepart, make_date
from .data.table import TabularDataLoaders, TabularPandas
from .datasets import load_adult, load_ames, load_credit
from .errors import InputError
from .interpret.core import TabularInterpretation
from .interpret.plots import ClassificationInterpretation
from .nn.ensemble import TabularEnsemble
from .nn.model import TabularModel, tabular_config
from .nn.sizes import emb_sz_rule, get_emb_sz
from .train.distributed import DataParallel
from .train.learner import TabularLearner, load_learner, tabular_learner
from .train.metrics import accuracy, error_rate
from .train.nan_check import StopOnNaN
from .train.optimizers import Adam
