//go:build soak

package soak

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

// checkInvariants fails the test if an invariant is violated. It returns the work that is still pending.
func (s *soak) checkInvariants() (pending []string) {
	return slices.Concat(
		s.checkVolumes(), s.checkCronJobs(), s.checkJobs(), s.checkSnapshots(), s.checkTags(), s.checkChildren())
}

// checkVolumes fails the test if a PV has the wrong zone, or has lost a user's label.
func (s *soak) checkVolumes() (pending []string) {
	t := s.T
	for _, pv := range h.Must(s.Kube.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{}))(t).Items {
		label, affinity := pv.Labels[v1.LabelTopologyZone], ""
		if pv.Spec.NodeAffinity != nil {
			term := pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0]
			affinity = strings.Join(term.MatchExpressions[0].Values, ",")
		}
		if label != affinity || (label != "" && label != s.zones[pv.Name]) {
			t.Fatalf("%s is in %q, but has label %q and affinity %q", pv.Name, s.zones[pv.Name], label, affinity)
		}
		if pv.Labels["team"] != s.teams[pv.Name] {
			t.Fatalf("%s has the labels %v, but its user wrote the team %q", pv.Name, pv.Labels, s.teams[pv.Name])
		}
		if label != s.zones[pv.Name] {
			pending = append(pending, pv.Name+" has no zone")
		}
	}
	return pending
}

// checkCronJobs fails the test if a CronJob was replaced, or if it or its PVC has lost a user's edit.
func (s *soak) checkCronJobs() (pending []string) {
	t := s.T
	annotations := map[string]map[string]string{}
	for _, pvc := range s.List("v1", "PersistentVolumeClaim") {
		annotations[h.RefOf(&pvc).Key] = pvc.GetAnnotations()
	}
	for key, want := range s.annotations {
		got := maps.Clone(annotations[key])
		maps.DeleteFunc(got, func(key, _ string) bool { return strings.HasSuffix(key, "/cronjob") })
		if !maps.Equal(got, want) {
			t.Fatalf("%s has %v, but its user wrote %v", key, got, want)
		}
	}
	for _, op := range h.Operations {
		for _, cronJob := range s.CronJobs(op, "") {
			pvc := cronJob.Namespace + "/" + cronJob.Spec.JobTemplate.Spec.Target.PersistentVolumeClaim
			if annotations[pvc][op.Key("cronjob")] != cronJob.Name {
				pending = append(pending, pvc+" does not name "+cronJob.Name)
			}
			key := op.Name + "/" + pvc
			if first := s.cronJobs[key]; first != "" && first != string(cronJob.UID) {
				t.Fatalf("%s has a second CronJob", key)
			}
			s.cronJobs[key] = string(cronJob.UID)
			limit, edited := s.limits[cronJob.Name]
			limitLost := edited && *cronJob.Spec.FailedJobsHistoryLimit != limit
			if limitLost || cronJob.Labels["team"] != s.teams[cronJob.Name] {
				t.Fatalf("%s has lost its user's edit: %v, %+v", cronJob.Name, cronJob.Labels, cronJob.Spec)
			}
		}
	}
	return pending
}

// checkJobs fails the test if a finished Job has changed, or if one has failed for a cause that is not transient.
func (s *soak) checkJobs() (pending []string) {
	for _, op := range h.Operations {
		for _, job := range s.Jobs(op, "") {
			if version := s.finished[job.Name]; version != "" && version != job.ResourceVersion {
				s.T.Fatalf("%s has changed since it finished, and has the status %+v", job.Name, job.Status)
			}
			if job.Status.Result == apis.Failed && job.Status.Retries == 0 {
				s.T.Fatalf("%s has failed without a retry: %s", job.Name, job.Status.Message)
			}
			if h.Finished(job) {
				s.finished[job.Name] = job.ResourceVersion
			} else {
				pending = append(pending, job.Name+" is unfinished")
			}
		}
	}
	return pending
}

// checkChildren fails the test if the collector has deleted a child that is not stale.
func (s *soak) checkChildren() (pending []string) {
	t := s.T
	present := map[string]bool{}
	children := h.Must(s.Kube.CoreV1().ConfigMaps(garbageNamespace).List(t.Context(), metav1.ListOptions{}))(t)
	for _, child := range children.Items {
		present[child.Name] = true
	}
	for name, generation := range s.children {
		if stale := generation < s.committed; !stale && !present[name] {
			t.Fatalf("the child %s of generation %d is gone, and %d is committed", name, generation, s.committed)
		} else if stale && present[name] {
			pending = append(pending, name+" is not collected")
		}
	}
	return pending
}

// isRun reports whether a request is for a Job or a snapshot.
func isRun(request h.Request) bool {
	return slices.Contains([]string{"reclaimspacejobs", "encryptionkeyrotationjobs", "volumesnapshots"},
		request.Ref.Resource)
}

// checkAuditLog finds the wrong writes that polling could miss. It returns the number of Jobs and snapshots created.
func (s *soak) checkAuditLog(writes h.Requests) (runs int) {
	created := map[string]bool{}
	for _, request := range writes {
		if request.Verb == "delete" && !isRun(request) && request.Ref.Resource != "configmaps" {
			s.T.Fatalf("a wrong deletion: %v", request)
		}
		if isRun(request) && request.Status.Code == http.StatusCreated {
			if created[request.Ref.Name] {
				s.T.Fatalf("%s was created twice", request.Ref.Name)
			}
			created[request.Ref.Name] = true
		}
	}
	return len(created)
}
