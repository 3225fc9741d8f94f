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

// inspected is the part of `docker inspect` that matters here.
type inspected struct {
	Name       string
	Config     struct{ User string }
	HostConfig struct {
		ReadonlyRootfs bool
		PortBindings   map[string][]struct{ HostIP string }
	}
	State struct{ Health struct{ Status string } }
}

func (s *stack) inspect(t *testing.T) (containers []inspected, raw string) {
	raw = docker(t, append([]string{"inspect"}, strings.Fields(s.compose(t, "ps", "--all", "--quiet"))...)...)
	require.NoError(t, json.Unmarshal([]byte(raw), &containers))
	require.GreaterOrEqual(t, len(containers), 10)
	return containers, raw
}

func (s *stack) awaitHealth(t *testing.T) {
	testkit.Await(t, func() error {
		containers, _ := s.inspect(t)
		for _, c := range containers {
			if c.State.Health.Status != "healthy" && c.Name != "/"+s.container("secrets", 1) {
				return fmt.Errorf("%s is %q", c.Name, c.State.Health.Status)
			}
		}
		return nil
	})
}

func (s *stack) testConfinement(t *testing.T) {
	s.awaitHealth(t)
	containers, _ := s.inspect(t)
	published := 0
	for _, c := range containers {
		assert.Contains(t, []string{"65532:65532", "postgres"}, c.Config.User, c.Name)
		assert.True(t, c.HostConfig.ReadonlyRootfs, c.Name)
		for _, bindings := range c.HostConfig.PortBindings {
			assert.Equal(t, []struct{ HostIP string }{{"127.0.0.1"}}, bindings, c.Name)
			published++
		}
	}
	assert.GreaterOrEqual(t, published, 4)
	const encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'gpuyard' AND client_addr IS NOT NULL"
	assert.True(t, testkit.Value[bool](t, s.database, encrypted))
	assert.False(t, testkit.Value[bool](t, s.database, "SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user"))
}

func (s *stack) testRefusals(t *testing.T) {
	status := func(port, path, body string, headers ...string) int {
		status, _, err := s.call(t.Context(), port, path, body, headers...)
		require.NoError(t, err)
		return status
	}
	console, router := s.bearer(access.ConsoleToken), s.bearer(access.RouterToken)
	assert.Equal(t, http.StatusUnauthorized, status("ROUTER", "/v1/chat/completions", completion))
	assert.Equal(t, http.StatusUnauthorized, status("ROUTER", "/v1/chat/completions", completion, "Authorization", console))
	assert.Equal(t, http.StatusUnauthorized, status("CONSOLE", "/", ""))
	assert.Equal(t, http.StatusUnauthorized, status("CONSOLE", "/", "", "Authorization", router))
	assert.Equal(t, http.StatusForbidden, status("CONSOLE", "/", "", "Authorization", console, "Host", "other.test"))
	assert.Equal(t, http.StatusOK, status("CONSOLE", "/", "", "Authorization", console))

	_, err := bus.Connect(bus.Options{URL: s.address["NATS"]})
	assert.ErrorContains(t, err, "check the user and password")
	s.testDatabaseRefusals(t)
}

func (s *stack) testDatabaseRefusals(t *testing.T) {
	for _, user := range []string{"postgres", "gpuyard", "gpuyard_reader"} {
		_, err := pgx.Connect(t.Context(), s.databaseURL(user, user))
		assert.ErrorContains(t, err, "password authentication failed", user)
	}
	reader, err := pgx.Connect(t.Context(), s.databaseURL("gpuyard_reader", s.secrets.Get(access.DatabaseReader)))
	require.NoError(t, err)
	defer reader.Close(t.Context())
	_, err = reader.Exec(t.Context(), "SET default_transaction_read_only = off; SELECT FROM gpuyard.gpu_samples LIMIT 1")
	require.NoError(t, err)
	for _, sql := range []string{"DELETE FROM gpuyard_store.grants", "CREATE TABLE gpuyard.mine ()", "CREATE TABLE public.mine ()"} {
		_, err = reader.Exec(t.Context(), sql)
		assert.ErrorContains(t, err, "permission denied", sql)
	}
}

func (s *stack) testLogs(t *testing.T) {
	_, configuration := s.inspect(t)
	logs, status := s.compose(t, "logs", "--no-color"), s.cli(t, "status")
	require.Contains(t, logs, "service=recorder")
	require.Contains(t, status, "recorder")
	for name, secret := range s.secrets.Passwords {
		for place, text := range map[string]string{"the logs": logs, "status": status, "docker inspect": configuration} {
			assert.False(t, strings.Contains(text, secret), "%s is in %s", name, place)
		}
	}
}
