package caches

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// ByVolume indexes Attachments by the name of their PersistentVolume.
const ByVolume = "volume"

// Volume is the record of a PersistentVolume.
type Volume struct {
	Meta
	Source pluginsdk.Source
	// Claim is the key in the claimRef, if there is one.
	Claim    string
	ClaimUID types.UID
	// HasTopology says that it has a zone label and a node affinity.
	HasTopology bool
	// whole is protobuf, which takes a fifth of the room, and has no pointers for Go's collector to follow.
	whole []byte
}

// HasTopology reports whether a volume has a zone label and a node affinity.
func HasTopology(pv *v1.PersistentVolume) bool {
	return pv.Spec.NodeAffinity != nil && pv.Labels[v1.LabelTopologyZone] != ""
}

func volumeOf(pv *v1.PersistentVolume, whole bool) *Volume {
	volume := &Volume{Meta: metaOf(pv), Source: pluginsdk.SourceOf(pv), HasTopology: HasTopology(pv)}
	volume.Source.CSIDriver = intern(volume.Source.CSIDriver)
	if claim := pv.Spec.ClaimRef; claim != nil {
		volume.Claim, volume.ClaimUID = KeyOf(claim.Namespace, claim.Name), claim.UID
	}
	if whole {
		trimMeta(&pv.ObjectMeta)
		delete(pv.Annotations, v1.LastAppliedConfigAnnotation)
		pv.Status = v1.PersistentVolumeStatus{Phase: pv.Status.Phase}
		volume.whole, _ = pv.Marshal() // Every field of the type encodes.
	}
	return volume
}

// Whole returns a new copy of all that a provider may want of the volume. It needs [Options.WholeVolumes].
func (v *Volume) Whole() *v1.PersistentVolume {
	pv := &v1.PersistentVolume{}
	if err := pv.Unmarshal(v.whole); err != nil || pv.UID != v.UID {
		panic("the cache does not hold the whole of volume " + v.Name)
	}
	return pv
}

// Volumes returns the PersistentVolumes.
func (s *Set) Volumes() *Cache[*Volume] {
	return of(s, spec[*v1.PersistentVolume, *Volume]{
		resource: v1.Resource("persistentvolumes"),
		source:   everything(s.kube.CoreV1().RESTClient(), "persistentvolumes"),
		example:  &v1.PersistentVolume{},
		reduce:   func(pv *v1.PersistentVolume) *Volume { return volumeOf(pv, s.options.WholeVolumes) },
	})
}

// Attachment is the record of a VolumeAttachment.
type Attachment struct {
	Meta
	// Volume is empty for an inline volume.
	Volume, Node string
	Attached     bool
}

// Attachments returns the VolumeAttachments, indexed ByVolume.
func (s *Set) Attachments() *Cache[*Attachment] {
	return of(s, spec[*storagev1.VolumeAttachment, *Attachment]{
		resource: storagev1.Resource("volumeattachments"),
		source:   everything(s.kube.StorageV1().RESTClient(), "volumeattachments"),
		example:  &storagev1.VolumeAttachment{},
		reduce: func(va *storagev1.VolumeAttachment) *Attachment {
			return &Attachment{Meta: metaOf(va), Volume: ptr.Deref(va.Spec.Source.PersistentVolumeName, ""), Node: va.Spec.NodeName, Attached: va.Status.Attached}
		},
		indexes: map[string]func(*Attachment) string{ByVolume: func(a *Attachment) string { return a.Volume }},
	})
}

// Node is the record of a Node.
type Node struct {
	Meta
	Labels map[string]string
}

// Nodes returns the Nodes.
func (s *Set) Nodes() *Cache[*Node] {
	return of(s, spec[*metav1.PartialObjectMetadata, *Node]{
		resource: v1.Resource("nodes"),
		source:   s.metadataOnly(v1.SchemeGroupVersion.WithResource("nodes")),
		example:  &metav1.PartialObjectMetadata{},
		reduce:   func(node *metav1.PartialObjectMetadata) *Node { return &Node{Meta: metaOf(node), Labels: node.Labels} },
	})
}
