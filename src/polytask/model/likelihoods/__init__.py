"""How a target scatters around its score. Importing a likelihood's file here registers it."""

from polytask.model.likelihoods.base import OUTCOMES as OUTCOMES
from polytask.model.likelihoods.bernoulli import Bernoulli as Bernoulli
from polytask.model.likelihoods.beta import Beta as Beta
from polytask.model.likelihoods.binomial import Binomial as Binomial
from polytask.model.likelihoods.categorical import Categorical as Categorical
from polytask.model.likelihoods.censored import Censored as Censored
from polytask.model.likelihoods.gaussian import Gaussian as Gaussian
from polytask.model.likelihoods.hazards import Hazards as Hazards
from polytask.model.likelihoods.lognormal import LogNormal as LogNormal
from polytask.model.likelihoods.negative_binomial import NegativeBinomial as NegativeBinomial
from polytask.model.likelihoods.ordinal import Ordinal as Ordinal
from polytask.model.likelihoods.poisson import Poisson as Poisson
from polytask.model.likelihoods.student_t import StudentT as StudentT
from polytask.model.likelihoods.tweedie import Tweedie as Tweedie
