"""Kueue's feature gates. kuota has one behaviour, so a gate can only be checked against it."""

from collections.abc import Iterator, Mapping

# The one gate that changes what kuota does.
DISABLE_WAIT_FOR_PODS_READY = "DisableWaitForPodsReady"

_ALWAYS_ON = """
    AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods CleanupProvisioningRequestsOnEviction
    FairSharingPreemptWithinNominal FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads FlavorFungibility
    KueueDRARejectWorkloadsWhenDRADisabled ManagedJobsNamespaceSelectorAlwaysRespected PartialAdmission
    PodIntegrationValidateGroupOwner PrioritySortingWithinCohort QuotaCheckStrategy ReclaimablePods
    SkipAncestorCheckForDeletedWorkloads TLSOptions UnadmittedWorkloadsObservability
    ValidateRayAndSparkJobUpdates WorkloadIdentifierAnnotations WorkloadPriorityClassDefaulting
    WorkloadValidateResourcesAreNonNegative MultiKueue MultiKueueClusterNames MultiKueueKubeConfigPathValidation
    MultiKueueIncrementalDispatcherConfig MultiKueueIncrementalDispatcherRespectConfigOrder LocalQueueMetrics
    MetricsForCohorts VisibilityOnDemand
"""
_ALWAYS_OFF = """
    ConcurrentAdmission CustomMetricLabels DeferRayServiceFinalizationForRedisCleanup
    ElasticJobsViaWorkloadSlices ElasticJobsViaWorkloadSlicesWithTAS FailureRecoveryPolicy
    FastQuotaReleaseInPodIntegration KueueDRAIntegration KueueDRAIntegrationConsumableCapacity
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices MetricForWorkloadCreationLatency
    MultiKueueAdaptersForCustomJobs MultiKueueClusterProfile MultiKueueManagerQuotaAutomation
    MultiKueueOrchestratedPreemption PriorityBoost RejectUpdatesToCQWithInvalidOnFlavors
    SchedulerLibraryIntegration ShortWorkloadNames SparkApplicationIntegration TopologyAwareScheduling
"""
# These tune Kueue's internals, or a feature that is off here, so either value describes kuota.
_EITHER = """
    DisableWaitForPodsReady FlavorFungibilityPreserveScanProgress LWSImmutableGroupSize
    MultiKueueRemoteSpecSync PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap RemoveFinalizersWithStrictPatch
    SchedulingEquivalenceHashing SkipReassignmentForPodOwnedWorkloads TASAssignmentsEncodingByHostnamePrefix
    TASBalancedPlacement TASCacheNodeMatchResults TASCacheTopologyTree TASCachingRemainingResources
    TASFailedNodeReplacement TASFailedNodeReplacementFailFast TASHandleOverlappingFlavors
    TASMultiLayerTopology TASProfileMixed TASRecomputeAssignmentWithinSchedulingCycle
    TASReplaceNodeDueToNotReadyOverFixedTime TASReplaceNodeOnNodeTaints TASReplaceNodeOnPodTermination
    TASRespectNodeAffinityPreferred TASValidateWorkloadSliceSize UnadmittedWorkloadsExplicitStatus
    VectorizedResourceRequests WorkloadRequestUseMergePatch WorkloadValidationForPodSetMetadata
"""
GATES: dict[str, bool | None] = {
    **dict.fromkeys(_ALWAYS_ON.split(), True),
    **dict.fromkeys(_ALWAYS_OFF.split(), False),
    **dict.fromkeys(_EITHER.split()),
}


def gate_problems(gates: Mapping[str, bool]) -> Iterator[str]:
    for name, wanted in gates.items():
        if name not in GATES:
            yield f"featureGates.{name}: there is no such gate"
        elif GATES[name] not in (None, wanted):
            yield f"featureGates.{name}: in kuota this is always {'off' if wanted else 'on'}"
