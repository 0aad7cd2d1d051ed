package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// The credentials of the real OpenStack's only user, who is the admin of the project admin.
const (
	OpenStackPassword = "not-a-real-password"
	OpenStackRegion   = "RegionOne"
)

// OpenStack is the real Keystone and the real API of Cinder, on SQLite. No other part of Cinder runs.
type OpenStack struct {
	// AuthURL is Keystone's.
	AuthURL string

	t                      T
	dir, run               string
	token, userID, project string
}

// StartOpenStack takes the path of the program openstack-run, which .ci/install-openstack writes.
func StartOpenStack(t T, run string) *OpenStack {
	t.Helper()
	keystonePort, cinderPort := FreePort(), FreePort()
	o := &OpenStack{AuthURL: fmt.Sprintf("http://127.0.0.1:%d/v3", keystonePort), t: t, dir: t.TempDir(), run: run}
	keystone := "--config-file=" + WriteFile(t, "keystone.conf", fmt.Sprintf(`
[database]
connection = sqlite:///%[1]s/keystone.db
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = %[1]s/keys
[fernet_receipts]
key_repository = %[1]s/keys
`, o.dir))
	cinder := "--config-file=" + WriteFile(t, "cinder.conf", fmt.Sprintf(`
[DEFAULT]
transport_url = fake://
auth_strategy = keystone
api_paste_config = %[2]s/usr/share/cinder-common/api-paste.ini
state_path = %[1]s
my_ip = 127.0.0.1
osapi_max_limit = 2
[database]
connection = sqlite:///%[1]s/cinder.db
[oslo_concurrency]
lock_path = %[1]s
[keystone_authtoken]
auth_type = password
auth_url = %[3]s
www_authenticate_uri = %[3]s
interface = public
token_cache_time = -1
username = admin
password = %[4]s
project_name = admin
user_domain_id = default
project_domain_id = default
`, o.dir, filepath.Dir(Must(filepath.EvalSymlinks(run))(t)), o.AuthURL, OpenStackPassword))

	migration := StartProcess(t, nil, run, "cinder-manage", cinder, "db", "sync")
	for _, args := range [][]string{
		{"db_sync"},
		{"fernet_setup", fmt.Sprint("--keystone-user=", os.Getuid()), fmt.Sprint("--keystone-group=", os.Getgid())},
		{
			"bootstrap", "--bootstrap-password=" + OpenStackPassword, "--bootstrap-region-id=" + OpenStackRegion,
			"--bootstrap-public-url=" + o.AuthURL,
		},
	} {
		Run(t, nil, run, append([]string{"keystone-manage", keystone}, args...)...).OK(t)
	}
	Check(t, Want(migration.Wait() == 0, "cinder-manage failed"))
	servers := []*Process{
		StartProcess(t, nil, run, "keystone-wsgi-public", "--host=127.0.0.1", fmt.Sprint("--port=", keystonePort),
			"--", keystone),
		StartProcess(t, nil, run, "cinder-wsgi", "--host=127.0.0.1", fmt.Sprint("--port=", cinderPort), "--", cinder),
	}
	for _, server := range servers {
		server.WaitForLog("Available at")
	}

	var created struct{ Service struct{ ID string } }
	o.post("/services", `{"service": {"type": "volumev3", "name": "cinder"}}`, &created)
	o.post("/endpoints", fmt.Sprintf(`{"endpoint": {
		"service_id": %q, "interface": "public", "region_id": %q, "url": "http://127.0.0.1:%d/v3/%%(project_id)s"
	}}`, created.Service.ID, OpenStackRegion, cinderPort), &created)
	return o
}

// post sends a request to Keystone, with a new token.
func (o *OpenStack) post(path, body string, into any) {
	o.t.Helper()
	var session struct {
		Token struct{ User, Project struct{ ID string } }
	}
	o.token = o.send("/auth/tokens", fmt.Sprintf(`{"auth": {
		"identity": {"methods": ["password"],
			"password": {"user": {"name": "admin", "domain": {"id": "default"}, "password": %q}}},
		"scope": {"project": {"name": "admin", "domain": {"id": "default"}}}
	}}`, OpenStackPassword), &session).Get("X-Subject-Token")
	o.userID, o.project = session.Token.User.ID, session.Token.Project.ID
	o.send(path, body, into)
}

func (o *OpenStack) send(path, body string, into any) http.Header {
	o.t.Helper()
	request, err := http.NewRequestWithContext(o.t.Context(), http.MethodPost, o.AuthURL+path, strings.NewReader(body))
	Check(o.t, err)
	request.Header.Set("Content-Type", "application/json")
	if path != "/auth/tokens" {
		request.Header.Set("X-Auth-Token", o.token)
	}
	response, err := http.DefaultClient.Do(request)
	Check(o.t, err)
	defer response.Body.Close()
	content := Must(io.ReadAll(response.Body))(o.t)
	Check(o.t, Want(response.StatusCode == http.StatusCreated, "POST %s: %s %s", path, response.Status, content))
	Check(o.t, json.Unmarshal(content, into))
	return response.Header
}

// ApplicationCredential creates one.
func (o *OpenStack) ApplicationCredential() (id, secret string) {
	o.t.Helper()
	var created struct {
		Credential struct{ ID, Secret string } `json:"application_credential"`
	}
	o.post("/users/"+o.userID+"/application_credentials", `{"application_credential": {"name": "test"}}`, &created)
	return created.Credential.ID, created.Credential.Secret
}

// AddVolume inserts an available volume of 1 GiB into Cinder's database, as there is no scheduler to create one.
func (o *OpenStack) AddVolume(id, zone string, metadata map[string]string) {
	o.t.Helper()
	statements := fmt.Sprintf(`
insert into volumes (id, project_id, user_id, size, availability_zone, status, attach_status, deleted, created_at,
	volume_type_id, use_quota, bootable, multiattach)
values ('%s', '%s', '%s', 1, '%s', 'available', 'detached', 0, '2020-01-01 00:00:00.000000',
	(select id from volume_types), 1, 0, 0);`, id, o.project, o.userID, zone)
	for key, value := range metadata {
		const insert = "insert into volume_metadata (volume_id, key, value, deleted) values ('%s', '%s', '%s', 0);"
		statements += fmt.Sprintf(insert, id, key, value)
	}
	Run(o.t, nil, "sqlite3", filepath.Join(o.dir, "cinder.db"), statements).OK(o.t)
}
