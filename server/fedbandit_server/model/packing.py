"""A report as the bytes of its row in the table, which is how replicas read each other's.

Every replica would otherwise parse the JSON of each sync that another has served. The JSON stays the truth: bytes of
another `layout` are never read.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from fedbandit_protocol import RELEASE
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.report_arrays import ReportArrays


class Packing:
    def __init__(self, spec: Spec) -> None:
        self._blank = ReportArrays.empty(spec, (0,))
        self._record = np.dtype(
            [("", values.dtype.newbyteorder("<"), values.shape[1:]) for values in self._blank.arrays()]
        )
        self.layout = zlib.crc32(repr((RELEASE, spec.revision, [*self._blank.statistics], self._record.descr)).encode())
        """It stands for all that a report's arrays depend on."""

    def pack(self, reports: ReportArrays) -> list[bytes]:
        records = np.empty(len(reports.decisions), self._record)
        for name, values in zip(self._record.names or (), reports.arrays(), strict=True):
            records[name] = values
        whole, size = records.tobytes(), self._record.itemsize
        return [whole[start : start + size] for start in range(0, len(whole), size)]

    def unpack(self, rows: Sequence[bytes]) -> ReportArrays:
        records = np.frombuffer(b"".join(rows), self._record)
        reports = self._blank.map(lambda values: np.empty((len(rows), *values.shape[1:]), values.dtype))
        for name, values in zip(self._record.names or (), reports.arrays(), strict=True):
            values[...] = records[name]
        return reports
