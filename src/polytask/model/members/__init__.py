"""Forecasters that are averaged with the sum of terms. Importing a file here registers its own."""

from polytask.model.members.base import Member as Member
from polytask.model.members.lags import Lags as Lags
from polytask.model.members.naive import SeasonalNaive as SeasonalNaive
