//go:build soak

package soak

import (
	"fmt"
	"syscall"
	"time"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

// A fault lasts from its call until that of the function that it returns, if any.
type fault func() (heal func())

func (s *soak) faults() map[string]fault {
	return map[string]fault{
		"kill the leader":         s.killLeader,
		"freeze the leader":       s.freezeLeader,
		"kill the providers":      s.signalProviders(syscall.SIGKILL),
		"freeze the providers":    s.signalProviders(syscall.SIGSTOP),
		"hide a suspension":       s.hideSuspension,
		"restart the API server":  s.restartAPIServer,
		"drop and delay requests": s.disturbRequests,
		"hold back watches":       s.holdWatches,
		"throttle the clouds":     s.throttleClouds,
		"fail the snapshots":      s.failSnapshots,
		"revoke permissions":      s.revokePermissions,
		"fill a quota":            s.fillQuota,
		"refuse at admission":     s.refuseAtAdmission,
	}
}

func isLeader(m *h.Manager) bool { return m.Metric("leader_election_master_status") == 1 }

// leader returns the index of the manager that leads, or of either if none does.
func (s *soak) leader() int {
	if isLeader(s.managers[1]) {
		return 1
	}
	return 0
}

func (s *soak) killLeader() func() {
	i := s.leader()
	s.noteProviders(s.managers[i])
	s.managers[i].Kill()
	s.startManager(i)
	return nil
}

// freezeLeader lets it go on only once the other replica has its Lease.
func (s *soak) freezeLeader() func() {
	i := s.leader()
	frozen, other := s.managers[i], s.managers[1-i]
	h.Check(s.T, syscall.Kill(frozen.PID(), syscall.SIGSTOP))
	return func() {
		other.Eventually(func() error { return h.Want(isLeader(other), "the other replica does not lead") })
		h.Check(s.T, syscall.Kill(frozen.PID(), syscall.SIGCONT))
	}
}

func (s *soak) signalProviders(signal syscall.Signal) fault {
	return func() func() {
		leader := s.managers[s.leader()]
		for _, name := range providerNames {
			if pid := leader.Child(name); pid != 0 {
				s.providers = append(s.providers, pid)
				_ = syscall.Kill(pid, signal) // It may have just been replaced.
			}
		}
		return nil
	}
}

func (s *soak) restartAPIServer() func() {
	s.KillAPIServer()
	s.StartAPIServer()
	s.snapshotter.RestartController()
	return nil
}

func (s *soak) disturbRequests() func() {
	s.proxy.faulty.Store(true)
	return func() { s.proxy.faulty.Store(false) }
}

// holdWatches makes about half of the caches stale.
func (s *soak) holdWatches() func() {
	var releases []func()
	for _, resource := range []string{
		"persistentvolumes", "persistentvolumeclaims", "storageclasses", "namespaces", "configmaps", "volumepolicies",
		"volumesnapshots", "reclaimspacecronjobs", "reclaimspacejobs", "encryptionkeyrotationcronjobs",
		"encryptionkeyrotationjobs",
	} {
		if s.random.IntN(2) == 0 {
			releases = append(releases, s.proxy.HoldWatch(resource))
		}
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// hideSuspension keeps a new suspension from the caches for long enough that runs fall due.
func (s *soak) hideSuspension() func() {
	s.setSuspended(false)
	for _, m := range s.managers {
		m.WaitForState("cronjob", "suspended", 0)
	}
	release := s.proxy.HoldWatch("volumepolicies")
	s.setSuspended(true)
	return func() {
		time.Sleep(time.Until(s.suspendedSince.Add(inFlight + longestInterval)))
		release()
	}
}

func (s *soak) throttleClouds() func() {
	s.EC2.Fail(sim.Throttling)
	s.GCE.Fail(sim.Throttling)
	return func() {
		s.EC2.Fail(sim.Healthy)
		s.GCE.Fail(sim.Healthy)
	}
}

func (s *soak) failSnapshots() func() {
	s.snapshotter.Fail("the pool is full")
	return func() { s.snapshotter.Fail("") }
}

func (s *soak) revokePermissions() func() {
	binding := h.Ref{
		APIVersion: "rbac.authorization.k8s.io/v1",
		Kind:       "ClusterRoleBinding",
		Key:        h.ManagerAccount + "-" + s.pick("pv-label", "pv-tag", "schedule", "cronjob", "job", "snapshot"),
	}
	s.Patch(binding, `{"subjects": null}`)
	s.Grant(h.ManagerAccount, garbageNamespace)
	return func() {
		const patch = `{"subjects": [{"kind": "ServiceAccount", "namespace": %q, "name": %q}]}`
		s.Patch(binding, fmt.Sprintf(patch, h.ManagerNamespace, h.ManagerAccount))
		s.allowCollection()
	}
}

// fillQuota writes the status itself, as the cluster has no quota controller.
func (s *soak) fillQuota() func() {
	none := fmt.Sprintf(`{"count/%s": "0"}`,
		s.pick("volumesnapshots.snapshot.storage.k8s.io", "reclaimspacejobs.csiaddons.openshift.io"))
	quota := h.RefOf(s.Apply(`
apiVersion: v1
kind: ResourceQuota
metadata: {namespace: shop, name: full}
spec: {hard: %s}`, none))
	s.Patch(quota, fmt.Sprintf(`{"status": {"hard": %s, "used": %[1]s}}`, none), "status")
	return func() { s.Delete(quota) }
}

func (s *soak) refuseAtAdmission() func() {
	denials := []h.Denial{
		{Resource: "persistentvolumes", Operation: "UPDATE"},
		{Group: "csiaddons.openshift.io", Resource: "encryptionkeyrotationjobs", Operation: "CREATE"},
		{Group: "csiaddons.openshift.io", Resource: "reclaimspacejobs/status", Operation: "UPDATE"},
		{Group: "csiaddons.openshift.io", Resource: "reclaimspacecronjobs", Operation: "UPDATE"},
		{Group: "snapshot.storage.k8s.io", Resource: "volumesnapshots", Operation: "DELETE"},
	}
	denial := denials[s.random.IntN(len(denials))]
	denial.When, denial.Reason = "true", s.pick("Forbidden", "Invalid")
	return s.Deny(denial)
}
