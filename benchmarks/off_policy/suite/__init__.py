"""Simulated tasks whose logs are tables, and in which any policy's true value can be measured."""

from suite.clinic import Clinic
from suite.control import CartPole, Pendulum
from suite.cooling import Cooling
from suite.icu import IcuSepsis
from suite.level import Level, Noise
from suite.offers import Offers
from suite.stock import Stock

TASKS = {
    "offers": Offers,
    "level": Level,
    "noise": Noise,
    "clinic": Clinic,
    "stock": Stock,
    "cooling": Cooling,
    "sepsis": IcuSepsis,
    "cartpole": CartPole,
    "pendulum": Pendulum,
}
