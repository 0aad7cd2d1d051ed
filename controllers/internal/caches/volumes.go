package caches

import (
	"context"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// ByPV indexes Attachments by the name of their PersistentVolume. Those of inline volumes are not in the index.
const ByPV = "pv"

// ByDiskName indexes PVs by [PV.DiskName], if [Options.IndexDisks] is set.
const ByDiskName = "diskName"

// PV is the record of a PersistentVolume.
type PV struct {
	Meta
	Source pluginsdk.Source
	// Handle is the ID of its disk, as the PV spells it. It is empty for an in-tree source that is not a cloud disk.
	Handle      string
	Annotations Pairs
	// PVC and PVCUID are the key and the UID in the claimRef, if there is one.
	PVC    string
	PVCUID types.UID
	// HasTopology says that it has a zone label and a node affinity.
	HasTopology bool
	// whole is the object as compressed protobuf. The benchmark's memory goals cannot afford the API object.
	whole compressed
}

// HasTopology reports whether a volume has a zone label and a node affinity.
func HasTopology(pv *v1.PersistentVolume) bool {
	return pv.Spec.NodeAffinity != nil && pv.Labels[v1.LabelTopologyZone] != ""
}

func handleOf(source v1.PersistentVolumeSource) string {
	switch {
	case source.CSI != nil:
		return source.CSI.VolumeHandle
	case source.AWSElasticBlockStore != nil:
		return source.AWSElasticBlockStore.VolumeID
	case source.GCEPersistentDisk != nil:
		return source.GCEPersistentDisk.PDName
	case source.AzureDisk != nil:
		return source.AzureDisk.DataDiskURI
	case source.Cinder != nil:
		return source.Cinder.VolumeID
	}
	return ""
}

func (s *Set) pvOf(obj *v1.PersistentVolume) *PV {
	pv := &PV{
		Meta:        MetaOf(obj),
		Source:      pluginsdk.SourceOf(obj),
		Handle:      handleOf(obj.Spec.PersistentVolumeSource),
		Annotations: s.keptAnnotations(obj.Annotations),
		HasTopology: HasTopology(obj),
	}
	pv.Source.CSIDriver = Intern(pv.Source.CSIDriver)
	if ref := obj.Spec.ClaimRef; ref != nil {
		pv.PVC, pv.PVCUID = KeyOf(ref.Namespace, ref.Name), ref.UID
	}
	if s.options.WholePVs {
		TrimMeta(&obj.ObjectMeta)
		delete(obj.Annotations, v1.LastAppliedConfigAnnotation)
		obj.Status = v1.PersistentVolumeStatus{Phase: obj.Status.Phase}
		data, _ := obj.Marshal() // Every field of the type encodes.
		pv.whole = s.pvCompressor.compress(data)
	}
	return pv
}

// Whole returns a new copy of all that a provider may want of the volume. It needs [Options.WholePVs].
func (p *PV) Whole() *v1.PersistentVolume {
	obj := &v1.PersistentVolume{}
	data, err := p.whole.decompress()
	if err != nil || obj.Unmarshal(data) != nil || obj.UID != p.UID {
		panic("the cache does not hold the whole of PersistentVolume " + p.Name)
	}
	return obj
}

// DiskName returns the last part of the handle, in lower case. Volumes that spell one disk's handle differently, as a
// URL or with a project, have that in common.
func (p *PV) DiskName() string {
	if p.Handle == "" {
		return ""
	}
	return strings.ToLower(path.Base(p.Handle))
}

// PVs returns the PersistentVolumes.
func (s *Set) PVs() *Cache[*PV] {
	indexes := Indexes[*PV]{}
	if s.options.IndexDisks {
		indexes[ByDiskName] = (*PV).DiskName
	}
	return cacheFor(s, spec[*v1.PersistentVolume, *PV]{
		resource: v1.SchemeGroupVersion.WithResource("persistentvolumes"),
		source:   wholeObjects(s.kube.CoreV1().RESTClient(), "persistentvolumes", metav1.NamespaceAll),
		example:  &v1.PersistentVolume{},
		reduce:   s.pvOf,
		indexes:  indexes,
	})
}

// Attachment is the record of a VolumeAttachment.
type Attachment struct {
	Meta
	// PV is empty for an inline volume.
	PV, Node string
	Attached bool
}

// Attachments returns the VolumeAttachments, indexed ByPV.
func (s *Set) Attachments() *Cache[*Attachment] {
	return cacheFor(s, spec[*storagev1.VolumeAttachment, *Attachment]{
		resource: storagev1.SchemeGroupVersion.WithResource("volumeattachments"),
		source:   wholeObjects(s.kube.StorageV1().RESTClient(), "volumeattachments", metav1.NamespaceAll),
		example:  &storagev1.VolumeAttachment{},
		reduce: func(obj *storagev1.VolumeAttachment) *Attachment {
			return &Attachment{
				Meta:     MetaOf(obj),
				PV:       ptr.Deref(obj.Spec.Source.PersistentVolumeName, ""),
				Node:     obj.Spec.NodeName,
				Attached: obj.Status.Attached,
			}
		},
		indexes: Indexes[*Attachment]{ByPV: func(a *Attachment) string { return a.PV }},
	})
}

// ReadAttachments returns a PV's attachments as the API server has them. It has no field selector for the PV, so
// callers share a list of all, as in [ReadAll].
func (s *Set) ReadAttachments(ctx context.Context, pv string, since Instant) ([]*Attachment, error) {
	byPV, err := ReadAll(ctx, s.Attachments(), since, func(all []*Attachment) map[string][]*Attachment {
		byPV := map[string][]*Attachment{}
		for _, attachment := range all {
			if attachment.PV != "" {
				byPV[attachment.PV] = append(byPV[attachment.PV], attachment)
			}
		}
		return byPV
	})
	return byPV[pv], err
}

// Node is the record of a Node.
type Node struct {
	Meta
	Labels map[string]string
}

// Nodes returns the Nodes.
func (s *Set) Nodes() *Cache[*Node] {
	resource := v1.SchemeGroupVersion.WithResource("nodes")
	return cacheFor(s, spec[*metav1.PartialObjectMetadata, *Node]{
		resource: resource,
		source:   s.metadataOnly(resource),
		example:  &metav1.PartialObjectMetadata{},
		reduce: func(obj *metav1.PartialObjectMetadata) *Node {
			return &Node{Meta: MetaOf(obj), Labels: obj.Labels}
		},
	})
}
