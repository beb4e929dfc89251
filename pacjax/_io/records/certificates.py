"""The records of certificates."""

from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.nash import NashCertificate
from pacjax._guarantees.premises import Premises
from pacjax._io.records.kind import direct

KINDS = (
    direct(
        "premises",
        Premises,
        "low high std below above sensitivity bounded assumptions declarations own",
        absent={"declarations": (), "own": ()},
    ),
    direct(
        "certificate", Certificate, "value lower upper delta premises key n horizon batch_size method subject scope"
    ),
    direct("nash certificate", NashCertificate, "policy value lower upper deviations index"),
)
