"""What is measured in a scan: one file for each family of features, and one row in this table."""

from counterbold.features.activation import Activation
from counterbold.features.bands import Bands
from counterbold.features.connectivity import Connections
from counterbold.features.dynamics import Dynamics
from counterbold.features.family import Family
from counterbold.features.lags import Lags
from counterbold.features.networks import Networks
from counterbold.features.peaks import Peaks
from counterbold.features.spectrum import Spectrum
from counterbold.features.time_course import Pattern, Response
from counterbold.features.variance import Variance

# A family comes after the one that it condenses.
FAMILIES: dict[str, type[Family]] = {
    "spectrum": Spectrum,
    "connections": Connections,
    "pattern": Pattern,
    "response": Response,
    "activation": Activation,
    "networks": Networks,
    "variance": Variance,
    "lags": Lags,
    "bands": Bands,
    "dynamics": Dynamics,
    "peaks": Peaks,
}
