package child

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	pb "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/providerv1"
)

// newClientCertificate generates the host's mutual TLS certificate for one run of one provider, and also returns it as
// PEM. It uses P-256 because gRPC implementations built on BoringSSL reject the P-521 keys of go-plugin's AutoMTLS.
func newClientCertificate() (tls.Certificate, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, nil, fmt.Errorf("generating a TLS key: %w", err)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "localhost"},
		DNSNames:              []string{"localhost"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(10, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, nil, fmt.Errorf("creating a TLS certificate: %w", err)
	}
	certificate := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}

// CheckClientAuthentication returns an error if the provider answers a client that lacks the host's certificate.
func (i *Instance) CheckClientAuthentication(ctx context.Context) error {
	other, _, err := newClientCertificate()
	if err != nil {
		return err
	}
	// The host's own certificate goes first, to show that a refusal of the others is not for another reason.
	if err := i.callWithCertificate(ctx, i.tlsConfig.Certificates[0]); err != nil {
		return fmt.Errorf("it must accept a second connection with the manager's certificate: %w", err)
	}
	if i.callWithCertificate(ctx, tls.Certificate{}) == nil {
		return errors.New("it answers a client without a certificate: it must require that in PLUGIN_CLIENT_CERT")
	}
	if i.callWithCertificate(ctx, other) == nil {
		return errors.New("it answers a client with any certificate: it must accept only that in PLUGIN_CLIENT_CERT")
	}
	return ctx.Err()
}

func (i *Instance) callWithCertificate(ctx context.Context, certificate tls.Certificate) error {
	config := i.tlsConfig.Clone()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &certificate, nil
	}
	socket := i.client.ReattachConfig().Addr.String()
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = pb.NewProviderServiceClient(conn).GetInfo(ctx, &pb.GetInfoRequest{})
	return err
}
