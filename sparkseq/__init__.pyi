from sparkseq.errors import InputError as InputError
from sparkseq.errors import SparkseqError as SparkseqError
from sparkseq.model.model import Model as Model
from sparkseq.model.model import load as load

__version__: str
