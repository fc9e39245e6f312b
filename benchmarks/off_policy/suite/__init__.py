"""Simulated tasks whose logs are tables, and in which any policy's true value can be measured."""

from suite.clinic import Clinic
from suite.control import CartPole, Pendulum
from suite.cooling import Cooling
from suite.crane import Crane
from suite.icu import IcuSepsis
from suite.level import Level, Noise
from suite.machines import Machines
from suite.offers import Offers
from suite.selling import Loans, Seats
from suite.servers import Servers
from suite.stock import Stock
from suite.tutoring import Tutoring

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
    "crane": Crane,
}
# These were written after the estimator. Tune nothing on them.
UNTUNED = {
    "tutoring": Tutoring,
    "machines": Machines,
    "loans": Loans,
    "seats": Seats,
    "servers": Servers,
}
