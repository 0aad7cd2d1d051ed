package harness

import (
	"crypto/rand"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// ManagerNamespace holds the manager and every account of the harness.
	ManagerNamespace = "volume-manager"
	// ManagerAccount is the ServiceAccount that a manager runs as, unless a test gives it another.
	ManagerAccount = "volume-controller-manager"
)

// Rule makes an RBAC rule from comma-separated lists.
func Rule(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Split(resources, ","), Verbs: strings.Split(verbs, ",")}
}

// Namespace creates a namespace, unless it exists.
func (c *Cluster) Namespace(name string) {
	c.T.Helper()
	_, err := c.Kube.CoreV1().Namespaces().Create(c.T.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		Check(c.T, err)
	}
}

// Token returns a token of a ServiceAccount, which it creates if need be.
func (c *Cluster) Token(account string) string {
	c.T.Helper()
	c.Namespace(ManagerNamespace)
	accounts := c.Kube.CoreV1().ServiceAccounts(ManagerNamespace)
	if _, err := accounts.Create(c.T.Context(), &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		Check(c.T, err)
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}
	return Must(accounts.CreateToken(c.T.Context(), account, request, metav1.CreateOptions{}))(c.T).Status.Token
}

// Account returns the kubeconfig of a ServiceAccount, with cluster-wide rules.
func (c *Cluster) Account(account string, rules ...rbacv1.PolicyRule) string {
	c.T.Helper()
	kubeconfig := c.KubeconfigFor(c.Config.Host, c.Token(account))
	if len(rules) > 0 {
		c.Grant(account, "", rules...)
	}
	return kubeconfig
}

// Grant sets an account's one test role in a namespace, or with "" in the cluster, and waits until the API server's
// authorizer has it. No rules revokes it.
func (c *Cluster) Grant(account, namespace string, rules ...rbacv1.PolicyRule) {
	c.T.Helper()
	// The authorizer answers from a cache. A marker that is new each time shows when that has caught up.
	marker := strings.ToLower(rand.Text())
	kind, meta := "Role", metav1.ObjectMeta{Namespace: namespace, Name: "test-" + account}
	if namespace == "" {
		kind = "ClusterRole"
	}
	typeOf := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	c.ApplyObjects(
		&rbacv1.Role{TypeMeta: typeOf(kind), ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{Rule("marker.example", marker, "mark")}, rules...)},
		&rbacv1.RoleBinding{
			TypeMeta: typeOf(kind + "Binding"), ObjectMeta: meta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: ManagerNamespace, Name: account}},
		})
	right := authorizationv1.ResourceAttributes{Namespace: namespace, Group: "marker.example", Resource: marker, Verb: "mark"}
	Eventually(c.T, func() error { return Want(c.allowed(account, right), "the authorizer lacks the role of %s", account) })
}

func (c *Cluster) allowed(account string, right authorizationv1.ResourceAttributes) bool {
	c.T.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: userName(account), ResourceAttributes: &right}}
	return Must(c.Kube.AuthorizationV1().SubjectAccessReviews().Create(c.T.Context(), review, metav1.CreateOptions{}))(c.T).Status.Allowed
}

func userName(account string) string {
	return "system:serviceaccount:" + ManagerNamespace + ":" + account
}
