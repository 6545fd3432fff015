"""Kueue's feature gates. Most of them can only be checked against what kuota does."""

from collections.abc import Iterator, Mapping

# These change what kuota does, as do TASBalancedPlacement and TASRespectNodeAffinityPreferred.
DISABLE_WAIT_FOR_PODS_READY = "DisableWaitForPodsReady"
TOPOLOGY_AWARE_SCHEDULING = "TopologyAwareScheduling"
EVICT_WITHOUT_REPLACEMENT = "TASFailedNodeReplacementFailFast"

_ALWAYS_ON = """
    AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods CleanupProvisioningRequestsOnEviction
    FairSharingPreemptWithinNominal FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads FlavorFungibility
    KueueDRARejectWorkloadsWhenDRADisabled ManagedJobsNamespaceSelectorAlwaysRespected PartialAdmission
    PodIntegrationValidateGroupOwner PrioritySortingWithinCohort QuotaCheckStrategy ReclaimablePods
    SkipAncestorCheckForDeletedWorkloads TLSOptions UnadmittedWorkloadsObservability
    ValidateRayAndSparkJobUpdates WorkloadIdentifierAnnotations WorkloadPriorityClassDefaulting
    WorkloadValidateResourcesAreNonNegative MultiKueue MultiKueueClusterNames MultiKueueKubeConfigPathValidation
    MultiKueueIncrementalDispatcherConfig MultiKueueIncrementalDispatcherRespectConfigOrder LocalQueueMetrics
    MetricsForCohorts VisibilityOnDemand TASFailedNodeReplacement
    TASHandleOverlappingFlavors TASMultiLayerTopology TASProfileMixed TASReplaceNodeOnNodeTaints
    TASReplaceNodeOnPodTermination TASValidateWorkloadSliceSize
"""
_ALWAYS_OFF = """
    ConcurrentAdmission CustomMetricLabels DeferRayServiceFinalizationForRedisCleanup
    ElasticJobsViaWorkloadSlices ElasticJobsViaWorkloadSlicesWithTAS FailureRecoveryPolicy
    FastQuotaReleaseInPodIntegration KueueDRAIntegration KueueDRAIntegrationConsumableCapacity
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices MetricForWorkloadCreationLatency
    MultiKueueAdaptersForCustomJobs MultiKueueClusterProfile MultiKueueManagerQuotaAutomation
    MultiKueueOrchestratedPreemption PriorityBoost RejectUpdatesToCQWithInvalidOnFlavors
    SchedulerLibraryIntegration ShortWorkloadNames SparkApplicationIntegration
    TASReplaceNodeDueToNotReadyOverFixedTime
"""
# kuota obeys these, or they tune Kueue's internals or a feature that is off here.
_EITHER = """
    DisableWaitForPodsReady FlavorFungibilityPreserveScanProgress LWSImmutableGroupSize
    MultiKueueRemoteSpecSync PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap RemoveFinalizersWithStrictPatch
    SchedulingEquivalenceHashing SkipReassignmentForPodOwnedWorkloads TASAssignmentsEncodingByHostnamePrefix
    TASBalancedPlacement TASCacheNodeMatchResults TASCacheTopologyTree TASCachingRemainingResources
    TASRecomputeAssignmentWithinSchedulingCycle TopologyAwareScheduling UnadmittedWorkloadsExplicitStatus
    TASFailedNodeReplacementFailFast
    VectorizedResourceRequests WorkloadRequestUseMergePatch WorkloadValidationForPodSetMetadata
    TASRespectNodeAffinityPreferred
"""
GATES: dict[str, bool | None] = {
    **dict.fromkeys(_ALWAYS_ON.split(), True),
    **dict.fromkeys(_ALWAYS_OFF.split(), False),
    **dict.fromkeys(_EITHER.split()),
}


def places_pods(gates: Mapping[str, bool]) -> bool:
    return gates.get(TOPOLOGY_AWARE_SCHEDULING, True)


def gate_problems(gates: Mapping[str, bool]) -> Iterator[str]:
    for name, wanted in gates.items():
        if name not in GATES:
            yield f"featureGates.{name}: there is no such gate"
        elif GATES[name] not in (None, wanted) and (places_pods(gates) or not name.startswith("TAS")):
            yield f"featureGates.{name}: in kuota this is always {'off' if wanted else 'on'}"
