package compose_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// call sends one HTTP request to a published port. It is a POST if there is a body. The headers are names and values
// in turn.
func (s *stack) call(ctx context.Context, port, path, body string, headers ...string) (status int, reply string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.address[port]+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}

	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host") // net/http takes this header only from the field.

	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()

	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// bearer returns the Authorization header for one of the stack's tokens.
func (s *stack) bearer(token access.Name) string { return "Bearer " + s.secrets.Get(token) }

// completion is a request for the demo's model.
const completion = `{"model": "demo", "max_tokens": 4, "messages": [{"role": "user", "content": "Hello"}]}`

// complete sends completion to the router on a published port, as a tenant.
func (s *stack) complete(ctx context.Context, port, tenant string) (status int, reply string, err error) {
	return s.call(ctx, port, "/v1/chat/completions", completion,
		"Authorization", s.bearer(access.RouterToken),
		"Content-Type", "application/json",
		"X-Tenant", tenant,
	)
}

// testProducer waits for the GPU and the process that addOverlays put in the stand-in library.
func (s *stack) testProducer(t *testing.T) {
	testkit.AwaitValue(t, true, s.database, `SELECT EXISTS (SELECT FROM gpuyard.gpu_samples
		WHERE node = 'gpu-1' AND memory_used_bytes = 6::bigint << 30 AND memory_total_bytes = 24::bigint << 30 AND NOT simulated)`)
	testkit.AwaitValue(t, true, s.database, `SELECT EXISTS (SELECT FROM gpuyard.process_samples
		WHERE node = 'gpu-1' AND process_id = $1 AND memory_used_bytes = 6::bigint << 30 AND user_name IS NOT NULL)`, os.Getpid())
}

// testDemo checks that a request, a grant and a move reach SQL and the console. It counts only what the running services
// decided, and none of the simulated past.
func (s *stack) testDemo(t *testing.T) {
	testkit.Await(t, func() error {
		if status, reply, err := s.complete(t.Context(), "ROUTER", "newcomer"); status != http.StatusOK {
			return fmt.Errorf("status %d, %s: %w", status, reply, err)
		}
		return nil
	})

	const (
		requests = "SELECT request_id FROM gpuyard.requests WHERE time > $1 AND tenant = 'newcomer' AND http_status = 200"
		grants   = "SELECT grant_id FROM gpuyard.grants WHERE time > $1 AND action = 'granted'"
		moves    = "SELECT migration_id FROM gpuyard.migrations WHERE time > $1 AND step = 'proposed'"
	)
	s.awaitShown(t, "/request", requests, "newcomer")
	s.awaitShown(t, "/grant", grants, "granted")
	s.awaitShown(t, "/migration", moves, "predicted gain")
}

// awaitShown waits until a query finds an id, and requires that the console's page for that id has the text. The query's
// one argument is the time at which the stack started.
func (s *stack) awaitShown(t *testing.T, page, query, text string) {
	// This waits longer than testkit.Await, because the planner needs some trends before it proposes a move.
	for !testkit.Value[bool](t, s.database, "SELECT EXISTS ("+query+")", s.started) {
		require.Less(t, time.Since(s.started), 10*time.Minute, query)
		time.Sleep(500 * time.Millisecond)
	}
	id := testkit.Value[string](t, s.database, query+" LIMIT 1", s.started)

	status, reply, err := s.call(t.Context(), "CONSOLE", page+"?id="+id, "", "Authorization", s.bearer(access.ConsoleToken))
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, status, reply)
	require.Contains(t, strings.ToLower(reply), text)

	t.Logf("%s shows after %.0f s", page, time.Since(s.started).Seconds())
}
