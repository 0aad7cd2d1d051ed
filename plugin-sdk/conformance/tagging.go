package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

const (
	errNoTagger = skipError("it does not implement VolumeTagger")
	// The checks write these two tags. No known storage system needs their keys converted.
	firstTag, secondTag = "conformance-a", "conformance-b"
	// maxReadLag is how long a storage system may take to show a change to the tags.
	maxReadLag = 10 * time.Second
)

// tagConversion checks what a tenant's label can turn into.
func (*suite) tagConversion(ctx context.Context, provider *child.Instance) error {
	if !hasCapability(provider, pluginsdk.CapabilityVolumeTagger) {
		return errNoTagger
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	tags := []pluginsdk.Tag{{Key: firstTag, Value: "one"}}
	for _, text := range []string{"Name", "example.com/Team", "9-lives", "a--b__c.", strings.Repeat("long-", 200)} {
		tags = append(tags, pluginsdk.Tag{Key: text}, pluginsdk.Tag{Key: firstTag, Value: text})
	}
	converted, problems, err := provider.ConvertTags(ctx, tags)
	if err == nil {
		err = problems[0]
	}
	if err != nil {
		return fmt.Errorf("converting the tag %s=one: %w", firstTag, err)
	}
	again, problemsAgain, err := provider.ConvertTags(ctx, converted)
	if err != nil {
		return err
	}
	for i, tag := range converted {
		switch {
		case problems[i] != nil:
		case strings.EqualFold(tag.Key, "Name"):
			return fmt.Errorf("the key %s must be refused as reserved", tags[i].Key)
		case again[i] != tag:
			return fmt.Errorf("a converted tag must stay as it is, but %.80q became %.80q, with %s",
				tag, again[i], describeError(problemsAgain[i]))
		}
	}
	return nil
}

func getTags(ctx context.Context, provider *child.Instance, pv *v1.PersistentVolume) (pluginsdk.DiskTags, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return provider.GetTags(ctx, pv)
}

func (s *suite) tagReading(ctx context.Context, provider *child.Instance) error {
	switch {
	case !hasCapability(provider, pluginsdk.CapabilityVolumeTagger):
		return errNoTagger
	case len(s.Volumes) == 0:
		return errNoSamples
	}
	for _, pv := range s.Volumes {
		want := pluginsdk.ErrorKind(pv.Annotations[ExpectError])
		if _, err := getTags(ctx, provider, pv); (err == nil) != (want == "") || pluginsdk.KindOf(err) != want {
			return fmt.Errorf("%s must get %s, but got %s", pv.Name, describeKind(want), describeError(err))
		}
	}
	probes := malformedProbes(provider, pluginsdk.CapabilityVolumeTagger)
	for _, pv := range unsupportedVolumes() {
		probes = append(probes, probe{"a volume of the " + pluginsdk.SourceOf(pv).String(), pv})
	}
	for _, p := range probes {
		if _, err := getTags(ctx, provider, p.pv); pluginsdk.KindOf(err) == "" {
			return fmt.Errorf("%s must get an error with a kind, but got %s", p.description, describeError(err))
		}
	}
	return nil
}

func describeKind(kind pluginsdk.ErrorKind) string {
	if kind == "" {
		return "no error"
	}
	return fmt.Sprintf("an error of kind %q", kind)
}

func describeError(err error) string {
	if err == nil {
		return "no error"
	}
	return fmt.Sprintf("an error of kind %q: %v", pluginsdk.KindOf(err), err)
}

func (s *suite) tagWriting(ctx context.Context, provider *child.Instance) error {
	switch {
	case !hasCapability(provider, pluginsdk.CapabilityVolumeTagger) && s.WriteTags:
		return lacking("--write-tags", "VolumeTagger")
	case !hasCapability(provider, pluginsdk.CapabilityVolumeTagger):
		return errNoTagger
	case !s.WriteTags:
		return skipError("it changes volumes, so it runs only with --write-tags")
	}
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	checked := 0
	for _, pv := range s.Volumes {
		if !diskExists(pv) {
			continue
		}
		if err := (taggedDisk{provider, pv}).check(ctx); err != nil {
			return fmt.Errorf("%s: %w", pv.Name, err)
		}
		checked++
	}
	if checked == 0 {
		return errors.New("--write-tags needs a sample volume whose disk exists (--volumes)")
	}
	return nil
}

// taggedDisk is the disk of a sample volume.
type taggedDisk struct {
	provider *child.Instance
	pv       *v1.PersistentVolume
}

type tagMap = map[string]string

// check sets and removes the two tags. A disk that passes ends up with the tags that it began with.
func (d taggedDisk) check(ctx context.Context) error {
	original, err := getTags(ctx, d.provider, d.pv)
	if err != nil {
		return err
	}
	foreign := maps.Clone(original.Tags)
	delete(foreign, firstTag) // An earlier run may have failed.
	delete(foreign, secondTag)
	disk := original
	for _, step := range []struct {
		name              string
		set, remove, want tagMap
		// stale sends what was read before the first step, as if someone else had written since.
		stale bool
	}{
		{
			name: "setting tags",
			set:  tagMap{firstTag: "one", secondTag: "one"},
			want: tagMap{firstTag: "one", secondTag: "one"},
		},
		{
			name:  "changing a tag after a concurrent write",
			set:   tagMap{secondTag: "two"},
			want:  tagMap{firstTag: "one", secondTag: "two"},
			stale: true,
		},
		{
			name:   "removing one tag that has the given value, and one that has another",
			remove: tagMap{firstTag: "other", secondTag: "two"},
			want:   tagMap{firstTag: "one"},
		},
		{
			name:   "removing one tag that is there, and one that is not",
			remove: tagMap{firstTag: "one", secondTag: "two"},
		},
	} {
		update := pluginsdk.TagUpdate{Disk: disk, Set: step.set, Remove: step.remove}
		if step.stale {
			update.Disk = original
		}
		err := d.provider.UpdateTags(ctx, d.pv, update)
		if step.stale && pluginsdk.KindOf(err) == pluginsdk.Unavailable {
			update.Disk = disk
			err = d.provider.UpdateTags(ctx, d.pv, update)
		}
		want := pluginsdk.TagUpdate{Disk: pluginsdk.DiskTags{Tags: foreign}, Set: step.want}.Result()
		if err == nil {
			disk, err = d.waitFor(ctx, want)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// waitFor reads the disk until its tags equal want.
func (d taggedDisk) waitFor(ctx context.Context, want tagMap) (disk pluginsdk.DiskTags, err error) {
	hasThem := func(context.Context) (bool, error) {
		disk, err = getTags(ctx, d.provider, d.pv)
		return maps.Equal(disk.Tags, want), err
	}
	if wait.Interrupted(wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, maxReadLag, true, hasThem)) {
		err = fmt.Errorf("the disk must have the tags %v, but after %s it has %v", want, maxReadLag, disk.Tags)
	}
	return disk, err
}
