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
	return rbacv1.PolicyRule{
		APIGroups: []string{group},
		Resources: strings.Split(resources, ","),
		Verbs:     strings.Split(verbs, ","),
	}
}

// Namespace creates a namespace, unless it exists.
func (c *Cluster) Namespace(name string) {
	c.T.Helper()
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := c.Kube.CoreV1().Namespaces().Create(c.T.Context(), namespace, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		Check(c.T, err)
	}
}

// Token returns a token for a ServiceAccount, and creates the account if it does not exist.
func (c *Cluster) Token(account string) string {
	c.T.Helper()
	c.Namespace(ManagerNamespace)
	accounts := c.Kube.CoreV1().ServiceAccounts(ManagerNamespace)
	serviceAccount := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}
	_, err := accounts.Create(c.T.Context(), serviceAccount, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		Check(c.T, err)
	}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))},
	}
	return Must(accounts.CreateToken(c.T.Context(), account, request, metav1.CreateOptions{}))(c.T).Status.Token
}

// Account grants cluster-wide RBAC rules to a ServiceAccount, and returns the path of its kubeconfig.
func (c *Cluster) Account(account string, rules ...rbacv1.PolicyRule) string {
	c.T.Helper()
	kubeconfig := c.KubeconfigFor(c.Config.Host, c.Token(account))
	if len(rules) > 0 {
		c.Grant(account, "", rules...)
	}
	return kubeconfig
}

// Grant replaces the rules of an account's test role, and waits until the API server's authorizer has them. The role
// is cluster-wide if the namespace is empty. Granting no rules revokes the earlier ones.
func (c *Cluster) Grant(account, namespace string, rules ...rbacv1.PolicyRule) {
	c.T.Helper()
	// The authorizer answers from a cache. A rule for a random resource shows when that cache has caught up.
	marker := strings.ToLower(rand.Text())
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "test-" + account}
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	typeOf := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	c.ApplyObjects(
		&rbacv1.Role{
			TypeMeta:   typeOf(kind),
			ObjectMeta: meta,
			Rules:      append([]rbacv1.PolicyRule{Rule("marker.example", marker, "mark")}, rules...),
		},
		&rbacv1.RoleBinding{
			TypeMeta:   typeOf(kind + "Binding"),
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: ManagerNamespace, Name: account}},
		})
	permission := authorizationv1.ResourceAttributes{
		Namespace: namespace,
		Group:     "marker.example",
		Resource:  marker,
		Verb:      "mark",
	}
	Eventually(c.T, func() error {
		return Want(c.allowed(account, permission), "the authorizer has not seen the role of %s", account)
	})
}

func (c *Cluster) allowed(account string, permission authorizationv1.ResourceAttributes) bool {
	c.T.Helper()
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: userName(account), ResourceAttributes: &permission},
	}
	reviews := c.Kube.AuthorizationV1().SubjectAccessReviews()
	return Must(reviews.Create(c.T.Context(), review, metav1.CreateOptions{}))(c.T).Status.Allowed
}

// userName takes NAMESPACE:NAME for an account outside ManagerNamespace.
func userName(account string) string {
	if strings.Contains(account, ":") {
		return "system:serviceaccount:" + account
	}
	return "system:serviceaccount:" + ManagerNamespace + ":" + account
}
