package openstack

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func TestAgainstTheRealKeystoneAndCinder(t *testing.T) {
	clearEnvironment(t)
	cloud := h.StartOpenStack(t, h.Tool(t, "openstack-run"))
	cloud.AddVolume(h.CinderVolumeID(0), "nova", tags{"owner": "theirs"})
	for i := 1; i < 5; i++ {
		cloud.AddVolume(h.CinderVolumeID(i), "az 1", tags{"cinder.csi.openstack.org/cluster": "kubernetes"})
	}
	cloudsFile := h.WriteFile(t, "clouds.yaml", fmt.Sprintf(`
clouds:
  openstack:
    auth: {auth_url: %q, username: admin, password: %s, project_name: admin, user_domain_name: Default}
    region_name: %s
`, cloud.AuthURL, h.OpenStackPassword, h.OpenStackRegion))
	id, secret := cloud.ApplicationCredential()
	cloudConf := h.WriteFile(t, "cloud.conf", fmt.Sprintf(`
[Global]
auth-url = %s
application-credential-id = %s
application-credential-secret = %s
tenant-name = admin
region = %s
`, cloud.AuthURL, id, secret, h.OpenStackRegion))
	p := h.Must(configure(t, `{"cloudsFile": %q}`, cloudsFile))(t)

	t.Run("zones", func(t *testing.T) {
		wantLookup(t, p, h.CinderVolumeID(0), "RegionOne nova")
		wantLookup(t, p, h.CinderVolumeID(9), "not_found")
		wantLookup(t, h.Must(configure(t, `{"configFile": %q}`, cloudConf))(t), h.CinderVolumeID(1), "RegionOne az-1")
	})
	t.Run("a token that is no longer valid", func(t *testing.T) {
		h.Must(p.cinder.client.Get(t.Context()))(t).SetToken("expired")
		wantLookup(t, p, h.CinderVolumeID(0), "RegionOne nova")
	})
	t.Run("a wrong password", func(t *testing.T) {
		wrong := h.Must(configure(t, `{"cloudsFile": %q}`, cloudsFile))(t)
		wrong.account.auth.Password = "wrong"
		_, err := newCinder(wrong.account).Get(t.Context(), "", h.CinderVolumeID(0))
		if pluginsdk.KindOf(err) != pluginsdk.PermissionDenied {
			t.Errorf("got %v", err)
		}
	})
	t.Run("listing in pages of 2", func(t *testing.T) {
		orphans := map[string]bool{}
		for token, more := "", true; more; more = token != "" {
			page := h.Must(p.ListVolumes(t.Context(), "", token))(t)
			for _, disk := range page.Disks {
				isOld := !disk.Created.IsZero() && time.Since(disk.Created) > 24*time.Hour
				orphans[disk.ID] = disk.Unused && disk.CreatedByKubernetes && isOld && disk.SizeBytes == 1<<30
			}
			token = page.NextPageToken
		}
		if len(orphans) != 5 || orphans[h.CinderVolumeID(0)] || !orphans[h.CinderVolumeID(4)] {
			t.Errorf("got %v", orphans)
		}
	})
	t.Run("tags", func(t *testing.T) { checkTags(t, p, h.CinderVolumeID(0)) })
	t.Run("conformance", func(t *testing.T) {
		report := conformance.Run(t.Context(), conformance.Options{
			Binary:    h.Binary(t, "volume-provider-openstack"),
			Config:    fmt.Appendf(nil, `{"cloudsFile": %q}`, cloudsFile),
			Volumes:   []*v1.PersistentVolume{cinderVolume(h.CinderVolumeID(0))},
			WriteTags: true,
		})
		if !report.Passed {
			t.Error(report)
		}
	})
}
