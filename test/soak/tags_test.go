//go:build soak

package soak

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	costCenter = "cost-center"
	tagConfig  = "pvTag: {fromPVCLabels: [" + costCenter + "], static: {cluster: soak}}\n"
)

// taggedDisk is a disk with a PVC, whose tags another program writes too.
type taggedDisk struct {
	pvc      h.Ref
	tags     func() map[string]string
	editTags func(edit func(map[string]string))
	// label is the PVC's cost center, or "".
	label string
	// foreign has the other program's tags.
	foreign map[string]string
}

// setUpTags adds two disks to each cloud. One of them already has someone else's cost center.
func (s *soak) setUpTags() {
	s.Class("cloud")
	for i := range 4 {
		d := &taggedDisk{foreign: map[string]string{"owner": "finance"}}
		if i < 2 {
			d.foreign[costCenter] = "foreign"
		}
		name := fmt.Sprint("tagged-", i)
		var source v1.PersistentVolumeSource
		var zone string
		if i%2 == 0 {
			id := h.EBSVolumeID(1_000_000 + i)
			source, zone = h.CSI(h.EBSDriver, id), "us-west-2a"
			s.EC2.Add(h.AWSRegion, sim.Volume{ID: id, Zone: zone, Tags: maps.Clone(d.foreign)})
			d.tags = func() map[string]string { return s.EC2.Tags(h.AWSRegion, id) }
			d.editTags = func(edit func(map[string]string)) { s.EC2.EditTags(h.AWSRegion, id, edit) }
		} else {
			source, zone = h.CSI(h.PDDriver, h.PDHandle("europe-west1-b", name)), "europe-west1-b"
			s.GCE.Add(h.GCEProject, sim.Disk{Name: name, Zones: []string{zone}, Labels: maps.Clone(d.foreign)})
			d.tags = func() map[string]string { return s.GCE.Labels(h.GCEProject, name) }
			d.editTags = func(edit func(map[string]string)) { s.GCE.EditLabels(h.GCEProject, name, edit) }
		}
		d.pvc = s.PVC("cloud/"+name, "cloud", func(_ *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
			pv.Spec.PersistentVolumeSource = source
		})
		s.zones[h.VolumeOf(d.pvc.Key).Key] = zone
		s.disks = append(s.disks, d)
	}
}

// editTags changes a PVC's label, while the other program changes a tag of its disk.
func (s *soak) editTags() {
	d := s.disks[s.random.IntN(len(s.disks))]
	d.label = s.pick("shop", "search", "")
	value := "null"
	if d.label != "" {
		value = `"` + d.label + `"`
	}
	s.Patch(d.pvc, fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, costCenter, value))
	d.foreign["owner"] = s.pick("finance", "audit", "backup")
	d.editTags(func(tags map[string]string) { tags["owner"] = d.foreign["owner"] })
}

// checkTags fails the test if a foreign tag has changed.
func (s *soak) checkTags() (pending []string) {
	for _, d := range s.disks {
		tags, want := d.tags(), map[string]string{"cluster": "soak"}
		if d.label != "" {
			want[costCenter] = d.label
		}
		for key, value := range d.foreign {
			if tags[key] != value {
				s.T.Fatalf("the disk of %s has the tags %v, but someone else set %s=%s", d.pvc.Key, tags, key, value)
			}
			want[key] = value
		}
		if !maps.Equal(tags, want) {
			pending = append(pending, fmt.Sprintf("the disk of %s has the tags %v, want %v", d.pvc.Key, tags, want))
		}
	}
	return pending
}
