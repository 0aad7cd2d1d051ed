package azure

import (
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// A name that matches its pattern is safe to use in a URL's path.
const (
	subscriptionSyntax = `[0-9a-z][-0-9a-z]{0,63}`
	groupSyntax        = `[-\p{L}\p{N}_.()]{0,89}[-\p{L}\p{N}_()]`
	handleSyntax       = `/subscriptions/(` + subscriptionSyntax + `)/resourceGroups/(` + groupSyntax +
		`)/providers/Microsoft\.Compute/disks/(\w[-\w.]{0,79})`
)

var (
	subscriptionPattern = regexp.MustCompile(`(?i)^` + subscriptionSyntax + `$`)
	groupPattern        = regexp.MustCompile(`^` + groupSyntax + `$`)
	handlePattern       = regexp.MustCompile(`(?i)^` + handleSyntax + `$`)
	handleAnywhere      = regexp.MustCompile(`(?i)` + handleSyntax)
)

// diskRef names a managed disk, in any letter case.
type diskRef struct{ subscription, group, name string }

// path returns the disk's resource ID.
func (r diskRef) path() string {
	return "/subscriptions/" + r.subscription + "/resourceGroups/" + r.group + "/providers/Microsoft.Compute/disks/" +
		r.name
}

// id is the same for every spelling of the path.
func (r diskRef) id() string { return strings.ToLower(r.path()) }

// scope returns SUBSCRIPTION/GROUP. A scope that has only a subscription stands for all its resource groups.
func (r diskRef) scope() string { return strings.ToLower(r.subscription + "/" + r.group) }

func subscriptionOf(scope string) string {
	subscription, _, _ := strings.Cut(scope, "/")
	return subscription
}

func matchHandle(pattern *regexp.Regexp, text string) *diskRef {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return &diskRef{subscription: match[1], group: match[2], name: match[3]}
	}
	return nil
}

// handleOf returns a PV's handle as it was written.
func handleOf(pv *v1.PersistentVolume) (handle string, onAzure bool) {
	switch source := pv.Spec.PersistentVolumeSource; {
	case source.AzureDisk != nil:
		return source.AzureDisk.DataDiskURI, true
	case source.CSI != nil && source.CSI.Driver == driver:
		return source.CSI.VolumeHandle, true
	}
	return "", false
}

// parseVolume returns nil for a PV that is not a managed disk. An unmanaged one has the URL of a blob.
func parseVolume(pv *v1.PersistentVolume) (*diskRef, error) {
	handle, onAzure := handleOf(pv)
	isURL := strings.HasPrefix(strings.ToLower(handle), "https://") || strings.HasPrefix(handle, "http://")
	if !onAzure || isURL && !handleAnywhere.MatchString(handle) {
		return nil, nil
	}
	if ref := matchHandle(handlePattern, handle); ref != nil {
		return ref, nil
	}
	return nil, pluginsdk.Errorf(pluginsdk.InvalidVolume, "%.300q is not a valid disk ID: "+
		"it must be /subscriptions/S/resourceGroups/G/providers/Microsoft.Compute/disks/N", handle)
}
