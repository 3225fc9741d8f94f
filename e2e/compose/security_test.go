package compose_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// containerInfo is the part of `docker inspect` that matters here.
type containerInfo struct {
	Name       string
	Config     struct{ User string }
	HostConfig struct {
		ReadonlyRootfs bool
		PortBindings   map[string][]portBinding
	}
	State struct {
		Health struct{ Status string }
	}
}

// portBinding is where on the host a container's port is published.
type portBinding struct {
	HostIP string
}

// inspect runs `docker inspect` on all the stack's containers, and returns its output both decoded and as it is.
func (s *stack) inspect(t *testing.T) (containers []containerInfo, raw string) {
	ids := strings.Fields(s.compose(t, "ps", "--all", "--quiet"))
	raw = docker(t, append([]string{"inspect"}, ids...)...)

	require.NoError(t, json.Unmarshal([]byte(raw), &containers))
	require.GreaterOrEqual(t, len(containers), 10)
	return containers, raw
}

// awaitHealth waits until every container is healthy, except the one that makes the secrets and then exits.
func (s *stack) awaitHealth(t *testing.T) {
	secretsContainer := "/" + s.container("secrets", 1)

	testkit.Await(t, func() error {
		containers, _ := s.inspect(t)
		for _, c := range containers {
			if c.State.Health.Status != "healthy" && c.Name != secretsContainer {
				return fmt.Errorf("%s is %q", c.Name, c.State.Health.Status)
			}
		}
		return nil
	})
}

// testConfinement checks that the containers and the database's owner have no more rights than they need.
func (s *stack) testConfinement(t *testing.T) {
	s.awaitHealth(t)
	containers, _ := s.inspect(t)

	// No container runs as root, writes to its image, or publishes a port beyond loopback.
	published := 0
	for _, c := range containers {
		assert.Contains(t, []string{"65532:65532", "postgres"}, c.Config.User, c.Name)
		assert.True(t, c.HostConfig.ReadonlyRootfs, c.Name)
		for _, bindings := range c.HostConfig.PortBindings {
			assert.Equal(t, []portBinding{{HostIP: "127.0.0.1"}}, bindings, c.Name)
			published++
		}
	}
	assert.GreaterOrEqual(t, published, 4)

	const allEncrypted = `SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
		WHERE usename = 'gpuyard' AND client_addr IS NOT NULL`
	assert.True(t, testkit.Value[bool](t, s.database, allEncrypted))

	const privileged = "SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user"
	assert.False(t, testkit.Value[bool](t, s.database, privileged))
}

// testRefusals checks that each published port refuses a client that lacks the right credentials.
func (s *stack) testRefusals(t *testing.T) {
	status := func(port, path, body string, headers ...string) int {
		code, _, err := s.call(t.Context(), port, path, body, headers...)
		require.NoError(t, err)
		return code
	}
	consoleToken := s.bearer(access.ConsoleToken)
	routerToken := s.bearer(access.RouterToken)

	assert.Equal(t, http.StatusUnauthorized, status("ROUTER", "/v1/chat/completions", completion))
	assert.Equal(t, http.StatusUnauthorized, status("ROUTER", "/v1/chat/completions", completion, "Authorization", consoleToken))

	assert.Equal(t, http.StatusUnauthorized, status("CONSOLE", "/", ""))
	assert.Equal(t, http.StatusUnauthorized, status("CONSOLE", "/", "", "Authorization", routerToken))
	assert.Equal(t, http.StatusForbidden, status("CONSOLE", "/", "", "Authorization", consoleToken, "Host", "other.test"))
	assert.Equal(t, http.StatusOK, status("CONSOLE", "/", "", "Authorization", consoleToken))

	_, err := bus.Connect(bus.Options{URL: s.address["NATS"]})
	assert.ErrorContains(t, err, "check the user and password")

	s.testDatabaseRefusals(t)
}

// testDatabaseRefusals checks that no role has its own name for a password, and that the reader cannot write.
func (s *stack) testDatabaseRefusals(t *testing.T) {
	for _, user := range []string{"postgres", "gpuyard", "gpuyard_reader"} {
		_, err := pgx.Connect(t.Context(), s.databaseURL(user, user))
		assert.ErrorContains(t, err, "password authentication failed", user)
	}

	reader, err := pgx.Connect(t.Context(), s.databaseURL("gpuyard_reader", s.secrets.Get(access.DatabaseReader)))
	require.NoError(t, err)
	defer reader.Close(t.Context())

	// The reader can turn read-only mode off, so it is its privileges that must stop it.
	_, err = reader.Exec(t.Context(), "SET default_transaction_read_only = off; SELECT FROM gpuyard.gpu_samples LIMIT 1")
	require.NoError(t, err)

	writes := []string{"DELETE FROM gpuyard_store.grants", "CREATE TABLE gpuyard.mine ()", "CREATE TABLE public.mine ()"}
	for _, sql := range writes {
		_, err = reader.Exec(t.Context(), sql)
		assert.ErrorContains(t, err, "permission denied", sql)
	}
}

// testLogs checks that no password appears in what an operator might paste into a bug report.
func (s *stack) testLogs(t *testing.T) {
	_, configuration := s.inspect(t)
	logs := s.compose(t, "logs", "--no-color")
	status := s.cli(t, "status")
	require.Contains(t, logs, "service=recorder")
	require.Contains(t, status, "recorder")

	texts := map[string]string{"the logs": logs, "status": status, "docker inspect": configuration}
	for name, secret := range s.secrets.Passwords {
		for place, text := range texts {
			// NotContains would print the secret and the whole text.
			assert.False(t, strings.Contains(text, secret), "%s is in %s", name, place)
		}
	}
}
