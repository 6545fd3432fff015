"""The record of what one LocalQueue has used of one ClusterQueue: a ConfigMap in kuota's own namespace."""

import hashlib
from datetime import date

from msgspec import DecodeError, json

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.api.meta import Model, Object
from kuota.api.resources import CONFIG_MAPS

LABEL = "kuota.dev/usage-record"
_KEY = "usage.json"
EPOCH = date(1970, 1, 1)


class UsageRecord(Model):
    format: int
    cluster_queue: str
    local_queue: str  # namespace/name
    through: float  # all use before this Unix time is counted
    days: dict[date, dict[str, float]]  # resource-seconds, by day in UTC

    @property
    def name(self) -> str:
        return "kuota-usage-" + hashlib.sha256(f"{self.cluster_queue}/{self.local_queue}".encode()).hexdigest()[:20]

    def stored_in(self, namespace: str) -> Json:
        config_map = CONFIG_MAPS.new(self.name, data={_KEY: json.encode(self).decode()})
        config_map["metadata"] |= {"namespace": namespace, "labels": {LABEL: "true"}}
        return config_map


class UsageConfigMap(Object):
    data: dict[str, str] = {}

    def record(self) -> UsageRecord:
        try:
            record = json.decode(self.data.get(_KEY, ""), type=UsageRecord)
        except DecodeError as error:
            raise InvalidError(f"ConfigMap {self.metadata.key} is no usage record: {error}") from None
        if record.format != 1:
            raise InvalidError(f"ConfigMap {self.metadata.key} has format {record.format}, from a newer kuota")
        return record
