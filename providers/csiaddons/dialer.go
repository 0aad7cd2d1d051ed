package csiaddons

import (
	"context"
	"crypto/tls"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// tokenLifetime is the shortest that the API server grants.
const tokenLifetime = 10 * time.Minute

// dialer calls sidecars. Their certificates cannot be verified, so whoever listens at an address gets the token: it
// must be worth nothing.
type dialer struct {
	kube               kubernetes.Interface
	namespace, account string
	plaintext          bool

	mu      sync.Mutex
	token   string
	renewAt time.Time
	checked bool
}

// call makes one call on a connection of its own. Runs are hours apart, and a large cluster has thousands of sidecars.
func (d *dialer) call(ctx context.Context, address netip.AddrPort, send func(context.Context, *grpc.ClientConn) error) error {
	token, err := d.currentToken(ctx)
	if err != nil {
		return err
	}
	// A sidecar makes a new certificate at each start, which names no host.
	transport := credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12})
	if d.plaintext {
		transport = insecure.NewCredentials()
	}
	conn, err := grpc.NewClient("passthrough:///"+address.String(), grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	err = send(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), conn)
	if status.Code(err) == codes.Unauthenticated {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.renewAt = time.Time{} // The account may have been re-created.
	}
	return err
}

func (d *dialer) currentToken(ctx context.Context) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().Before(d.renewAt) {
		return d.token, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	name := d.namespace + "/" + d.account
	if !d.checked {
		self, err := d.kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err != nil {
			return "", fromAPIServer("asking who the manager is", err)
		}
		if self.Status.UserInfo.Username == "system:serviceaccount:"+d.namespace+":"+d.account {
			return "", pluginsdk.Errorf(pluginsdk.PermissionDenied, "serviceAccount %s is the manager's own, whose token is never sent: name one that has no rights", name)
		}
		d.checked = true
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime / time.Second))}}
	granted, err := d.kube.CoreV1().ServiceAccounts(d.namespace).CreateToken(ctx, d.account, request, metav1.CreateOptions{})
	if err != nil {
		return "", fromAPIServer("requesting a token for the ServiceAccount "+name, err)
	}
	d.token, d.renewAt = granted.Status.Token, time.Now().Add(tokenLifetime/2)
	return d.token, nil
}

func fromAPIServer(doing string, err error) error {
	kind := pluginsdk.Unavailable
	if apierrors.IsForbidden(err) {
		kind = pluginsdk.PermissionDenied
	}
	return pluginsdk.Errorf(kind, "%s: %w", doing, err)
}
