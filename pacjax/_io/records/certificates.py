"""The records of certificates."""

from pacjax._guarantees.certificate import RANDOM, Certificate
from pacjax._guarantees.nash import NashCertificate
from pacjax._guarantees.premises import Premises
from pacjax._io.records.kind import direct
from pacjax.policies._names import Names

KINDS = (
    direct(
        "premises",
        Premises,
        "low high std below above sensitivity bounded assumptions declarations own",
        absent={"declarations": (), "own": ()},
    ),
    direct(
        "certificate",
        Certificate,
        "value lower upper delta premises key n horizon batch_size method subject scope "
        "approximate doubts quantity of_means source names",
        absent={
            "approximate": False,
            "doubts": None,
            "quantity": "value",
            "of_means": True,
            "source": RANDOM,
            "names": Names(),
        },
        version=2,
    ),
    direct("nash certificate", NashCertificate, "policy value lower upper deviations index"),
)
