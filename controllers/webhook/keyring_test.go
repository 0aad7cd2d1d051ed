package webhook

import (
	"crypto/x509"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// The API server and a replica may each still have the Secret of a step ago, and must trust each other all the same.
func TestNoHandshakeFailsThroughRenewals(t *testing.T) {
	hosts := []string{"manager.volume-manager.svc", "127.0.0.1"}
	seeded.Check(t, 30, func(t *rapid.T) {
		validity := time.Duration(rapid.IntRange(1, 24*365).Draw(t, "hours")) * time.Hour
		now, renewals := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC), 0
		var ring keyring
		for end := now.Add(3 * validity); now.Before(end); now = now.Add(validity / time.Duration(rapid.IntRange(13, 40).Draw(t, "step"))) {
			stale := ring
			if ring.needsRenewal(hosts, now) {
				var err error
				if ring, err = ring.renewed(hosts, now, validity); err != nil {
					t.Fatal(err)
				}
				renewals++
			}
			if stale == nil {
				continue
			}
			for _, pair := range [][2]keyring{{ring, ring}, {ring, stale}, {stale, ring}} {
				roots := x509.NewCertPool()
				roots.AppendCertsFromPEM(pair[1].bundle())
				for _, host := range hosts {
					if _, err := pair[0].serving(hosts, now).Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now}); err != nil {
						t.Fatalf("at %s: %v", now, err)
					}
				}
			}
		}
		if renewals < 4 || renewals > 5 {
			t.Fatalf("%d certificates in three lifetimes", renewals)
		}
	})
}
