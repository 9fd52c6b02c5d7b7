"""The constants and words with which the page works out figures and selections, as the terminal does."""

from proflens.analysis.time.precision import FEW_SAMPLES
from proflens.analysis.torch import selectors
from proflens.base import notices
from proflens.views.records import Record
from proflens.wording import units

RULES: Record = {
    "times": units.TIMES,
    "sizes": units.SIZES,
    "counts": units.COUNTS,
    "decimals": units.DECIMALS,
    "wholeShare": units.WHOLE_SHARE,
    "fewSamples": FEW_SAMPLES,
    "selectors": {
        "forms": selectors.FORMS,
        "noMatch": notices.NO_MODULE_MATCHES(selector="{}"),
        "near": selectors.NEAR,
        "noneNear": selectors.NONE_NEAR,
        "mostNear": selectors.MOST_NEAR,
        "leastLikeness": selectors.LEAST_LIKENESS,
        "mostClasses": selectors.MOST_CLASSES,
    },
}
