from sparkseq.errors import InputError as InputError
from sparkseq.errors import SparkseqError as SparkseqError
from sparkseq.inference.model import Model as Model
from sparkseq.inference.model import load as load
from sparkseq.job.fit import fit as fit
from sparkseq.spark.ml.estimator import SequenceEstimator as SequenceEstimator
from sparkseq.spark.ml.model import SequenceModel as SequenceModel

__version__: str
