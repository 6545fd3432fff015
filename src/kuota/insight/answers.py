"""The objects of the API group insight.kuota.dev, which the CLI and the dashboard render."""

from typing import Literal

from msgspec import field

from kuota.api.meta import Metadata, Model, Resource

GROUP, VERSION = "insight.kuota.dev", "v1alpha1"
EXPLANATIONS = Resource(GROUP, VERSION, "Explanation", "explanations")  # named after the Workload
PREVIEWS = Resource(GROUP, VERSION, "Preview", "previews")  # create one from a job's manifest
OVERVIEWS = Resource(GROUP, VERSION, "Overview", "overviews")
CLUSTER_OVERVIEWS = Resource(GROUP, VERSION, "ClusterOverview", "clusteroverviews", namespaced=False)
NODE_OVERVIEWS = Resource(GROUP, VERSION, "NodeOverview", "nodeoverviews", namespaced=False)
CURRENT = "current"  # the name of every overview
MOST_ROWS = 10_000

State = Literal["Waiting", "Starting", "Running", "Stopping", "Paused", "Finished", "NotQueued", "WouldStart"]


class Answer(Model, omit_defaults=False):
    pass


class Quota(Answer):
    """One resource of one flavor. Amounts are in thousandths for cpu, and in whole units otherwise."""

    flavor: str
    resource: str
    nominal: int
    used: int
    borrowed: int  # the part of `used` above `nominal`
    lent: int  # the part of what it leaves idle that others use


class Branch(Answer):
    """A cohort with all below it, or a ClusterQueue."""

    kind: Literal["Cohort", "ClusterQueue"]
    name: str
    quotas: list[Quota]
    running: int
    waiting: int
    inactive: str = ""
    children: list["Branch"] = []
    unschedulable: int = 0  # They hold quota, and are not counted as running.


class Start(Answer):
    """An estimate. Without a time, it is unknown."""

    time: str | None
    basis: str


class Row(Answer):
    """A job in a list."""

    namespace: str
    workload: str
    job: str  # KIND/NAME
    cluster_queue: str
    priority: int
    size: str
    since: str
    position: int | None = None  # in its ClusterQueue, from 1
    reason: str = ""
    message: str = ""
    start: Start | None = None


class Overview(Answer):
    api_version: str = OVERVIEWS.api_version
    kind: str = OVERVIEWS.kind
    metadata: Metadata = field(default_factory=Metadata)
    time: str = ""
    trees: list[Branch] = []
    waiting: list[Row] = []
    running: list[Row] = []
    waiting_count: int = 0  # of all that match, listed or not
    running_count: int = 0
    unschedulable: list[Row] = []  # They hold quota, but kube-scheduler finds no node for some of their pods.
    unschedulable_count: int = 0
    note: str = ""  # on where the answer came from


class Domain(Answer):
    """A flavor's nodes, a block or rack of them, or one node. Amounts are of GPUs, or of cpu in a flavor with none."""

    level: str
    name: str
    path: str  # FLAVOR/BLOCK/RACK
    nodes: int
    schedulable: int  # how many of those are Ready, and not cordoned
    resource: str
    allocatable: int
    used: int
    free: int  # on schedulable nodes
    stranded: int  # the part of `free` that is on nodes with GPUs in use
    children: list["Domain"] = []
    unlisted: int = 0  # how many more children it has


class NodeOverview(Answer):
    api_version: str = NODE_OVERVIEWS.api_version
    kind: str = NODE_OVERVIEWS.kind
    metadata: Metadata = field(default_factory=Metadata)
    time: str = ""
    domains: list[Domain] = []
    note: str = ""


class Holder(Answer):
    """One job, or all those of a ClusterQueue that the caller may not see."""

    cluster_queue: str
    amount: str
    jobs: int = 1
    job: str = ""


class Lack(Answer):
    flavor: str
    resource: str
    needed: str
    free: str
    holders: list[Holder]


class Advice(Answer):
    """A change that started the job in a dry run. One of the five groups of fields is set."""

    text: str
    preempts: int = 0
    # A smaller size for one pod set.
    pod_set: str = ""
    pods: int | None = None
    requests: dict[str, str] = {}
    # Or else:
    priority_class: str = ""
    local_queue: str = ""
    preferred_topology: str = ""  # the level that `pod_set` now requires
    nominal_quota: dict[str, dict[str, str]] = {}  # by flavor and resource


class Moment(Answer):
    time: str
    what: str
    message: str


class Explanation(Answer):
    api_version: str = EXPLANATIONS.api_version
    kind: str = EXPLANATIONS.kind
    metadata: Metadata = field(default_factory=Metadata)
    job: str = ""
    state: State = "NotQueued"
    reason: str = ""
    headline: str = ""
    details: list[str] = []
    cluster_queue: str = ""
    position: int | None = None
    lacks: list[Lack] = []
    advice: list[Advice] = []
    start: Start | None = None
    timeline: list[Moment] = []
    note: str = ""
