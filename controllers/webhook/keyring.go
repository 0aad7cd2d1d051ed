package webhook

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
)

const (
	previousPrefix = "previous-"
	// backdate allows for an API server whose clock is behind ours.
	backdate = time.Hour
)

// keyring is the Secret's content: the newest certificate, and the one before it. Each is self-signed, and both are in
// the caBundle. A successor is made when a third of the lifetime is left, and served when a sixth is. In between, the
// API server and every replica learn of it, so no handshake fails and the replicas need not agree on a moment.
type keyring map[string][]byte

func (k keyring) certificate(prefix string) *tls.Certificate {
	pair, err := tls.X509KeyPair(k[prefix+v1.TLSCertKey], k[prefix+v1.TLSPrivateKeyKey])
	if err != nil {
		return nil
	}
	return &pair
}

// usable reports whether a certificate names all hosts, and has more than 1/share of its lifetime left.
func usable(c *tls.Certificate, hosts []string, now time.Time, share time.Duration) bool {
	if c == nil || slices.ContainsFunc(hosts, func(host string) bool { return c.Leaf.VerifyHostname(host) != nil }) {
		return false
	}
	left := c.Leaf.NotAfter.Sub(now)
	return left > 0 && left > (c.Leaf.NotAfter.Sub(c.Leaf.NotBefore)-backdate)/share
}

func (k keyring) needsRenewal(hosts []string, now time.Time) bool {
	return !usable(k.certificate(""), hosts, now, 3)
}

func (k keyring) serving(hosts []string, now time.Time) *tls.Certificate {
	if previous := k.certificate(previousPrefix); usable(previous, hosts, now, 6) {
		return previous
	}
	return k.certificate("")
}

func (k keyring) bundle() []byte {
	return slices.Concat(k[v1.TLSCertKey], k[previousPrefix+v1.TLSCertKey])
}

func (k keyring) renewed(hosts []string, now time.Time, validity time.Duration) (keyring, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprintf("volume-controller-manager-webhook@%d", now.Unix())},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(validity),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	next := keyring{v1.TLSCertKey: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	if k.certificate("") != nil {
		next[previousPrefix+v1.TLSCertKey], next[previousPrefix+v1.TLSPrivateKeyKey] = k[v1.TLSCertKey], k[v1.TLSPrivateKeyKey]
	}
	next[v1.TLSPrivateKeyKey], err = keyutil.MarshalPrivateKeyToPEM(key)
	return next, err
}
