"""The terms whose sum is a row's score. Importing a term's file here registers it."""

from polytask.model.terms.base import TERMS as TERMS
from polytask.model.terms.carried import Carried as Carried
from polytask.model.terms.crossed import Crossed as Crossed
from polytask.model.terms.dynamic.term import Dynamic as Dynamic
from polytask.model.terms.extrapolation import Extrapolation as Extrapolation
from polytask.model.terms.grouped import Grouped as Grouped
from polytask.model.terms.population import Population as Population
from polytask.model.terms.shared import SharedMean as SharedMean
